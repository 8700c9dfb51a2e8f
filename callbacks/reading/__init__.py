"""Reads stored runs, whoever wrote them."""

"""Trackio, Hugging Face's local tracker."""

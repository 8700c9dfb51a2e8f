"""Callbacks, and the fit that calls their hooks."""

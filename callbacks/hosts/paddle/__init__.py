"""Paddle's `Model`."""

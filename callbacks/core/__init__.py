"""Callbacks, their hooks and the loop that they see."""

"""Typed values, one file for each kind. Each is checked and normalised once, for every backend."""

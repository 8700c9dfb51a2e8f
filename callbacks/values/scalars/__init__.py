"""Scalars in bulk, as NumPy records."""

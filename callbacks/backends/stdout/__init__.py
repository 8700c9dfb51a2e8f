"""The terminal, a notebook or a text stream."""

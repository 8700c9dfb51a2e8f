"""LightGBM's `train` and `cv`."""

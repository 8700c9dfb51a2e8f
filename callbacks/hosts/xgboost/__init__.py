"""XGBoost's `train` and `cv`."""

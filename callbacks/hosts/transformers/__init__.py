"""transformers' `Trainer`."""

"""Lightning's `Trainer`."""

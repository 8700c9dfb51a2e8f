"""`callbacks.wandb`, which stands in for the `wandb` module."""

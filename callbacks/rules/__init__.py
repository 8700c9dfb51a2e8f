"""The rules that every part shares: keys, triggers, modes, hyperparameters and warnings."""

"""The way of a value, from the training thread to each backend."""

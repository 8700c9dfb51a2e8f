"""The way of a value from the training thread to a writer. Knows no host and no backend."""

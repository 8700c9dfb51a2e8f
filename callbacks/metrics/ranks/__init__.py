"""Several processes: how their values travel and merge, and what they agree on."""

"""Several processes: the side channel, the merging of their values, and what they agree on."""

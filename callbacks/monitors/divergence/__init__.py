"""`DivergenceMonitor`, which traces a NaN or a spike to its step, its layer and its batch."""

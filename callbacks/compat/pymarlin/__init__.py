"""`global_stats`, with the interface of PyMarlin's stats."""

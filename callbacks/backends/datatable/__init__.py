"""The local copy of a run, in Arrow tables."""

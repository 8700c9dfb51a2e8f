"""Finds the trial that is running, with one file for each library that runs sweeps."""

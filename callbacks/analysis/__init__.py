"""Answers questions about stored runs: which won, where two part, and what they looked like."""

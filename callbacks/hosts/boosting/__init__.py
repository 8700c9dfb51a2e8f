"""The hosts for boosted trees, and what they share."""

"""One adapter for each fit loop, and `Model`. An adapter is imported when its host is met."""

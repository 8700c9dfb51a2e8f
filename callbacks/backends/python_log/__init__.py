"""Python's `logging`, for `MetricWriter`."""

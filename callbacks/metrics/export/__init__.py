"""One worker for each backend, and the run that it has open."""

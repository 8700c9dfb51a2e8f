"""MLflow, which also serves Azure ML."""

"""The one place that reads frames, and other libraries' private parts."""

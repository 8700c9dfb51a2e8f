"""The background thread that makes points and windows of the snapshots."""

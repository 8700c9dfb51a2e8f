"""The training thread's side: snapshots, taken with no wait."""

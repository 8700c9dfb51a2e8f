"""The datatables' format, which docs/datatables.md describes, and the code to write and read it."""

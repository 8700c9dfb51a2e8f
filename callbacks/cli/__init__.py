"""The command `python -m callbacks`, with one file for each of its subcommands."""

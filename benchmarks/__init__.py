"""What logging costs, beside its peers. Run `python -m benchmarks --help`."""

"""Tables of metrics in CSV or JSON Lines, by any tool or by hand."""

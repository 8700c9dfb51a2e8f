"""`Model`, which gives a plain module a `fit`."""

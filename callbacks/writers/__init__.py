"""One folder for each backend. Importing one loads no backend library."""

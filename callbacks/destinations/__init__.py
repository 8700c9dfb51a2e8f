"""The callbacks that users set up. They hold options; `writers/` does the writing."""

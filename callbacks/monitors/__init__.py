"""One file for each monitor. A monitor computes, and knows no host and no backend."""

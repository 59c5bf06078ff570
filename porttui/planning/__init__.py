"""Where each node runs and why, and what is known about its results. Nothing here compiles."""

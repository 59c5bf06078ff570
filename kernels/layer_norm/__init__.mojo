"""Layer normalisation on the CPU."""

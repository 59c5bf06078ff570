"""The tanh_mul kernel."""

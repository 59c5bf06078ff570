"""Time the port beside the original, and say where the time goes."""

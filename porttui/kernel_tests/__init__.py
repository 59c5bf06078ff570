"""Build the user's kernels, and test them against PyTorch."""

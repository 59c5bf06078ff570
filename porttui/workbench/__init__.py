"""Scaffold, build and test the user's kernels."""

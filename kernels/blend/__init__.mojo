"""Weighted sums of gathers along one axis, as Resize needs."""

"""RoiAlign."""

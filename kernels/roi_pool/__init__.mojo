"""MaxRoiPool."""

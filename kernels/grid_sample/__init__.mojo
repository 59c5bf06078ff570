"""GridSample in two and three dimensions."""

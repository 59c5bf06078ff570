"""Find the op that is wrong, and the smallest case that shows it."""

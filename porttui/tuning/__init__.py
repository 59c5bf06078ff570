"""Choose between the ways to run an op by measuring them."""

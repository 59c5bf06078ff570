"""The sigmoid kernel."""

"""The correlate kernel."""

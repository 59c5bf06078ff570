"""The imported model, as every later stage sees it."""

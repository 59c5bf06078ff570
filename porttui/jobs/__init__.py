"""One module per job. Each has `run(folder, **arguments)`, which returns JSON with an `ok` field."""

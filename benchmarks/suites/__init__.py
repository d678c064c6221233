"""Each module has a `run()` that yields rows of the table."""

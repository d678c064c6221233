"""The `tensorctl` command. It imports no NumPy: files pass through it as they are."""

"""tensorside beside its peers, and beside what NumPy and the socket allow: python -m benchmarks."""

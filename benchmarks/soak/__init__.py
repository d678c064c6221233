"""Mixed load on two workers with random kills, every answer checked: python -m benchmarks.soak."""

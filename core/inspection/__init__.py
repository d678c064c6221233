"""What a tensor holds, found in cache-sized blocks: statistics, errors and pictures."""

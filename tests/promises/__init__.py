"""The six promises of docs/promises.md, each tried under faults."""

"""The six promises of docs/promises.md, each tried under faults."""

import os

THOROUGH = bool(os.environ.get("THOROUGH"))  # full sizes and every sweep, which takes minutes

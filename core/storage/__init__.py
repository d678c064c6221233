"""Registered tensors in a data folder: mapped files, a catalog, and all-or-nothing writes.

`Store` is the way in. docs/data-folder.md gives the format and the order of a write's steps.
"""

from core.storage.store import Store

__all__ = ["Store"]

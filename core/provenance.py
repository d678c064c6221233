"""Which file of the service's source a tensor was loaded from."""

from typing import NamedTuple


class SourceObject(NamedTuple):
    """One version of a file or an object. The last three fields are set only by a preload."""

    path: str
    etag: str
    followed: str | None = None  # the source's location
    index_path: str | None = None  # of the checkpoint's index, if the file is a shard
    registered: bool = False  # someone defined the tensor before the source filled it

"""Where `source=` and `--preload` read files from: a folder, or a prefix in an S3 bucket."""

from app.sources.base import Source
from app.sources.folder import FolderSource
from app.sources.members import source_members
from core.errors import InvalidRequest

__all__ = ["Source", "open_source", "source_members"]


def open_source(location: str | None, stall_seconds: float) -> Source | None:
    if location is None:
        return None
    if not location.startswith("s3://"):
        return FolderSource(location)
    try:
        from app.sources.bucket import BucketSource
    except ModuleNotFoundError:
        raise InvalidRequest(
            "an s3:// source needs tensorside's s3 extra: install '.[s3]'"
        ) from None
    return BucketSource(location, stall_seconds)

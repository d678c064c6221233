"""How the source stands, in `GET /v1/status`."""

from datetime import datetime
from typing import Annotated, TypedDict

from pydantic import Field

from app.preload import Preload
from app.preload.outcome import MOST_LISTED, Outcome
from app.schemas.descriptor import SourceFields, moment
from app.sources import Source
from core.errors import printable


class SourceError(TypedDict):
    code: str
    detail: str


class FailedObject(SourceFields, SourceError):
    pass


class SourceCounts(TypedDict):
    tensors: int
    objects: int
    failed: int
    overridden: int


class SourceStatus(TypedDict):
    """The lists stop at 1,000 entries. Without a preload they are empty."""

    location: str
    follow_seconds: float | None
    ready: bool
    listed: Annotated[datetime | None, Field(description="When a listing last succeeded.")]
    error: Annotated[SourceError | None, Field(description="Why the last listing failed.")]
    digest: Annotated[
        str | None, Field(description="Equal on replicas that serve the same objects.")
    ]
    counts: SourceCounts
    objects: Annotated[list[SourceFields], Field(description="Those that are served.")]
    failed: Annotated[list[FailedObject], Field(description="Those that could not be loaded.")]
    overridden: Annotated[
        list[str], Field(description="Tensors that are left alone, since others wrote them last.")
    ]


def source_status(source: Source, preload: Preload | None) -> SourceStatus:
    outcome = preload.outcome() if preload else Outcome()
    error, failed = outcome.error, outcome.failed
    return {
        "location": printable(source.location),
        "follow_seconds": preload.follow_seconds if preload else None,
        "ready": preload is None or preload.ready,
        "listed": moment(outcome.listed),
        "error": error and {"code": error.code, "detail": printable(error.detail)},
        "digest": outcome.digest,
        "counts": {
            "tensors": outcome.tensor_count,
            "objects": outcome.served_count,
            "failed": len(failed),
            "overridden": outcome.overridden_count,
        },
        "objects": [{"path": path, "etag": etag} for path, etag in outcome.served.items()],
        "failed": [
            {"path": printable(path), "etag": etag, "code": code, "detail": printable(detail)}
            for path, etag, code, detail, _ in failed[:MOST_LISTED]
        ],
        "overridden": outcome.overridden,
    }

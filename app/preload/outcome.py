"""How a pass over the source went."""

import logging
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

from app.http.hints import detail_of
from core.errors import (
    BadFile,
    Busy,
    Conflict,
    Forbidden,
    NoSpace,
    NotFound,
    TensorError,
    TooLarge,
)
from core.storage import disk
from core.storage.writes.transaction import Unfinished

# What must change before another try can succeed: nothing, the catalog (say, a sub-tensor is in
# the way), or the file. A file that holds no numbers is skipped, which is no fault.
type Cause = Literal["transient", "catalog", "file", "skipped"]

MOST_LISTED = 1000  # of objects, failures or names in a status

logger = logging.getLogger("tensorside")


class Failure(NamedTuple):
    path: str
    etag: str
    code: str
    detail: str
    cause: Cause

    @classmethod
    def of(cls, path: str, etag: str, error: Exception) -> Self:
        error = disk.shortage(error) or error
        if not isinstance(error, TensorError):
            logger.error("the preload of %r met a fault", path, exc_info=error)
            return cls(path, etag, TensorError.code, "the service's log says why", "transient")
        cause: Cause = "catalog"
        if isinstance(error, BadFile | TooLarge):
            cause = "file"
        elif isinstance(error, Busy | Conflict | Forbidden | NoSpace | NotFound | Unfinished):
            cause = "transient"
        return cls(path, etag, error.code, detail_of(error), cause)


@dataclass
class Outcome:
    """After a listing that failed, all but `error` is as the last good one left it."""

    run_id: str | None = None  # of the service that made the pass
    ready: bool = False  # once true, it stays so
    due: float | None = None  # when the next pass is, by `time.monotonic`; None if there is none
    listed: float | None = None  # when the source last gave a listing, in seconds since 1970
    error: Failure | None = None  # of the listing
    failures: list[Failure] = field(default_factory=list)
    catalog_changes: int = 0  # the catalog's count when the failures were last tried
    served: dict[str, str] = field(default_factory=dict)  # the ETag of some objects, by path
    served_count: int = 0
    tensor_count: int = 0
    digest: str | None = None  # of each tensor's name, path and ETag
    overridden: list[str] = field(default_factory=list)  # some names that others wrote last
    overridden_count: int = 0

    @property
    def failed(self) -> list[Failure]:
        return [failure for failure in self.failures if failure.cause != "skipped"]

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        outcome = cls(**fields)
        outcome.error = outcome.error and Failure(*outcome.error)
        outcome.failures = [Failure(*failure) for failure in outcome.failures]
        return outcome

"""When the source is read, by which worker, and when the service is ready.

The workers take turns under one lock, and each leaves its outcome for the others. So a pass is
made once for all of them, and goes on if any of them dies.
"""

import logging
import os
import threading
import time
from dataclasses import replace
from itertools import islice

from app.preload.outcome import MOST_LISTED, Failure, Outcome
from app.preload.records import Records, digest
from app.preload.sync import Sync
from app.sources.base import Source
from core.cancellation import caller_is_gone
from core.errors import Busy, Cancelled
from core.storage import Store

_RETRY_SECONDS = 5.0

logger = logging.getLogger("tensorside")


class Preload:
    def __init__(
        self, store: Store, source: Source, follow_seconds: float | None, run_id: str | None
    ) -> None:
        self.follow_seconds = follow_seconds
        self._store, self._source = store, source
        self._run_id = run_id or os.urandom(8).hex()
        self._records = Records(store.folder.path, source.location)
        self._own: Outcome | None = None  # of this worker's last pass
        self._ready = False

    @property
    def ready(self) -> bool:
        if not self._ready:
            outcome = self.outcome()
            own_is_ready = self._own is not None and self._own.ready  # a full disk keeps no record
            self._ready = own_is_ready or (outcome.ready and self._is_current(outcome))
        return self._ready

    def outcome(self) -> Outcome:
        """Of the last pass, which may be from before the service started."""
        fields = self._records.outcome()
        return Outcome.from_json(fields) if fields else self._own or Outcome()

    def run(self, stopping: threading.Event) -> None:
        caller_is_gone.set(stopping.is_set)
        pause: float | None = 0
        while pause is not None and not stopping.wait(pause):
            try:
                with self._records.locked():
                    pause = self._take_turn()
            except Cancelled:
                return
            except Exception as error:
                logger.error("preload failed: %s", error, exc_info=not isinstance(error, OSError))
                pause = _RETRY_SECONDS

    def _take_turn(self) -> float | None:
        """Gives the seconds until the next pass is due, if there is one."""
        outcome = self.outcome()
        is_due = outcome.due is not None and outcome.due <= time.monotonic()
        if is_due or not self._is_current(outcome):
            if not self._is_current(outcome):  # the limits, for one, may have been raised
                outcome = replace(outcome, error=None, failures=[])
            outcome = self._pass_after(outcome)
            outcome.run_id, outcome.due = self._run_id, self._next_due(outcome)
            self._records.save_outcome(vars(outcome))
            self._own = outcome
        return None if outcome.due is None else max(outcome.due - time.monotonic(), 0)

    def _is_current(self, outcome: Outcome) -> bool:
        """Under plain uvicorn each worker is a run of its own, and makes a first pass."""
        return outcome.run_id == self._run_id or self._own is not None

    def _pass_after(self, last: Outcome) -> Outcome:
        started, changes = time.time(), self._store.catalog.totals()[2]
        causes = ["file", "skipped", *(["catalog"] if changes == last.catalog_changes else [])]
        standing = [failure for failure in last.failures if failure.cause in causes]
        try:
            sync = Sync(self._store, self._source, self._records, standing)
            sync.load()
            if self.follow_seconds is not None:
                sync.delete_gone()
        except Cancelled:
            raise
        except Exception as error:
            failure = Failure.of("", "", error)
            if last.error is None or last.error.code != failure.code:
                logger.error("preload failed, and will be tried again: %s", failure.detail)
            return replace(last, error=failure)
        outcome = _outcome_of(sync, started, changes)
        outcome.ready = last.ready or self._may_serve(outcome)
        _log(sync, last, is_first=not self._is_current(last))
        return outcome

    def _may_serve(self, outcome: Outcome) -> bool:
        """A follower does not wait for a bad object, unless it has nothing else to serve."""
        if self.follow_seconds is None or not outcome.tensor_count:
            return not outcome.failed
        return all(failure.code != Busy.code for failure in outcome.failed)

    def _next_due(self, outcome: Outcome) -> float | None:
        unfinished = outcome.error or any(f.cause == "transient" for f in outcome.failures)
        if outcome.ready and self.follow_seconds is not None:
            return time.monotonic() + self.follow_seconds
        if outcome.ready and not unfinished:
            return None
        return time.monotonic() + min(self.follow_seconds or _RETRY_SECONDS, _RETRY_SECONDS)


def _outcome_of(sync: Sync, listed: float, catalog_changes: int) -> Outcome:
    owned, overridden = sync.writer.ownership.owned, sync.writer.ownership.overridden
    tensors = sorted((name, each.source.path, each.source.etag) for name, each in owned.items())
    served = {path: etag for _, path, etag in tensors}
    return Outcome(
        listed=listed,
        failures=sync.failures,
        catalog_changes=catalog_changes,
        served=dict(islice(served.items(), MOST_LISTED)),
        served_count=len(served),
        tensor_count=len(tensors),
        digest=digest(tensors),
        overridden=sorted(overridden)[:MOST_LISTED],
        overridden_count=len(overridden),
    )


def _log(sync: Sync, last: Outcome, is_first: bool) -> None:
    """Only news, since a follower makes a pass every few seconds."""
    known = {(failure.path, failure.etag, failure.code) for failure in last.failures}
    for path, etag, code, detail, cause in sync.failures:
        if (path, etag, code) in known:
            continue
        if cause == "skipped":
            logger.warning("preload skips %r: %s", path, detail)
        else:
            logger.error("preload failed for %r: %s", path, detail)
    loaded, deleted = sync.writer.loaded, sync.writer.deleted
    if is_first or last.error or loaded or deleted:
        logger.info("preloaded %d tensors, and deleted %d", loaded, deleted)

"""Prometheus metrics that add up across workers.

Each worker counts in a small mapped file of its own, and a scrape sums the files. A worker that
starts takes over a dead one's file, so totals never fall. prometheus_client's own multi-process
mode costs a tenth of a point read, and dies of SIGBUS when its tmpfs fills.
"""

import itertools
import logging
import mmap
import os
import threading
import zlib
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from core.operations.describing import StateCounter
from core.storage import Store, disk

if TYPE_CHECKING:
    from prometheus_client import Metric

OTHER_OPERATION = "unknown"  # no route matched, or one that was added

_STATUSES = [*(str(status.value) for status in HTTPStatus), "other"]
_BUCKETS = (0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0)

# An operation's row: responses by status, requests by duration, then these three sums.
_STATUS_AT = {status.value: at for at, status in enumerate(HTTPStatus)}
_BUCKETS_AT = len(_STATUSES)
_SECONDS_AT = _BUCKETS_AT + len(_BUCKETS) + 1
_RECEIVED_AT = _SECONDS_AT + 1
_SENT_AT = _RECEIVED_AT + 1
_ROW = _SENT_AT + 1
_LOCK_WAITS_AT, _LOCK_SECONDS_AT = -2, -1

logger = logging.getLogger("tensorside")


class Metrics:
    def __init__(self, store: Store, states: StateCounter, operations: Sequence[str]) -> None:
        self.collectors: list[Callable[[], Iterable[Metric]]] = []  # of further metrics
        self._store, self._states = store, states
        operations = [OTHER_OPERATION, *operations]
        self._rows = {operation: at * _ROW for at, operation in enumerate(operations)}
        self._folder = Path(store.folder.path, "metrics")
        self._layout = f"{zlib.crc32(repr((operations, _STATUSES, _BUCKETS)).encode()):08x}"
        self._bytes = (len(operations) * _ROW + 2) * 8
        self._guard = threading.Lock()
        self._path: Path | None = None
        try:
            memory = self._own_file()
        except OSError as error:  # a full disk must not keep users from deleting
            logger.warning("other workers will not see this one's metrics: %s", error)
            memory = mmap.mmap(-1, self._bytes)
        self._counts = memoryview(memory).cast("d")

    def record(self, operation: str, status: int, seconds: float, received: int, sent: int) -> None:
        """Only the event loop calls this, so it needs no lock."""
        counts, row = self._counts, self._rows[operation]
        counts[row + _STATUS_AT.get(status, len(_STATUS_AT))] += 1.0
        counts[row + _BUCKETS_AT + bisect_left(_BUCKETS, seconds)] += 1.0
        counts[row + _SECONDS_AT] += seconds
        counts[row + _SENT_AT] += sent
        if received:
            counts[row + _RECEIVED_AT] += received

    def record_lock_wait(self, seconds: float, first: bool) -> None:
        with self._guard:
            self._counts[_LOCK_WAITS_AT] += first
            self._counts[_LOCK_SECONDS_AT] += seconds

    def text(self) -> bytes:
        # Not at start-up: most runs are never scraped.
        from prometheus_client import generate_latest

        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        from prometheus_client.core import CounterMetricFamily as Counter
        from prometheus_client.core import GaugeMetricFamily as Gauge
        from prometheus_client.core import HistogramMetricFamily as Histogram

        totals, by = self._totals(), ["operation"]
        requests = Counter("tensorside_requests", "Requests answered.", labels=[*by, "status"])
        latency = Histogram(
            "tensorside_request_duration_seconds", "Until the last byte.", labels=by
        )
        received = Counter("tensorside_received_bytes", "Of request bodies.", labels=by)
        sent = Counter("tensorside_sent_bytes", "Of response bodies.", labels=by)
        for operation, at in self._rows.items():
            if not any(row := totals[at : at + _ROW]):
                continue
            for status, count in zip(_STATUSES, row, strict=False):
                if count:
                    requests.add_metric([operation, status], count)
            counts = itertools.accumulate(row[_BUCKETS_AT:_SECONDS_AT])
            buckets = list(zip([*map(str, _BUCKETS), "+Inf"], counts, strict=True))
            latency.add_metric([operation], buckets, row[_SECONDS_AT])
            received.add_metric([operation], row[_RECEIVED_AT])
            sent.add_metric([operation], row[_SENT_AT])
        yield from (requests, latency, received, sent)
        yield Counter("tensorside_lock_waits", "Locks that were not free.", totals[_LOCK_WAITS_AT])
        yield Counter("tensorside_lock_wait_seconds", "Waiting for them.", totals[_LOCK_SECONDS_AT])
        space = self._store.space
        tensors, buffer_bytes, _ = self._store.catalog.totals()
        yield Gauge("tensorside_tensors", "Registered tensors.", tensors)
        by_state = Gauge(
            "tensorside_tensors_by_state", "Torn or damaged ones need a load.", labels=["state"]
        )
        for state, count in self._states.counts().items():
            by_state.add_metric([state], count)
        yield by_state
        yield Gauge("tensorside_buffer_bytes", "Of all buffers.", buffer_bytes)
        yield Gauge(
            "tensorside_staged_bytes", "Loads under way, or kept warm.", space.staged_bytes()
        )
        yield Gauge("tensorside_free_bytes", "On the folder's file system.", space.free_bytes())
        if space.capacity_bytes is not None:
            yield Gauge("tensorside_capacity_bytes", "--capacity.", space.capacity_bytes)
        for collector in self.collectors:
            yield from collector()

    def _totals(self) -> list[float]:
        totals = np.array(self._counts)
        for path in self._folder.glob(f"{self._layout}-*"):
            if path != self._path and len(counts := np.fromfile(path)) == len(totals):
                totals += counts
        return list(totals.tolist())

    def _own_file(self) -> mmap.mmap:
        self._folder.mkdir(0o700, exist_ok=True)
        slot = 0
        while True:
            path = self._folder / f"{self._layout}-{slot}"
            fd = disk.open_file(str(path), os.O_RDWR | os.O_CREAT)
            if disk.try_flock(fd):  # the mapping keeps the file open, and so the lock
                os.posix_fallocate(fd, 0, self._bytes)
                self._path = path
                return mmap.mmap(fd, self._bytes)
            slot += 1

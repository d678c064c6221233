"""--watch: the statistics of some tensors as metrics.

One worker, whichever holds a lock file, measures each version as it comes, and leaves the figures
in a file for the others. So the work is done once, and a scrape never waits for it.
"""

import asyncio
import logging
import math
import os
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import Context
from pathlib import Path
from typing import TYPE_CHECKING

import orjson

from app.monitors import Monitors
from app.settings import Settings
from core.cancellation import caller_is_gone
from core.errors import Busy
from core.operations.watching import Report, Watcher
from core.storage import Store, disk

if TYPE_CHECKING:
    from prometheus_client import Metric

_SAVE_SECONDS = 0.1
_RETRY_SECONDS = 1.0

logger = logging.getLogger("tensorside")


class WatchMetrics:
    def __init__(
        self, store: Store, monitors: Monitors, settings: Settings, is_stopping: Callable[[], bool]
    ) -> None:
        self._store, self._monitors, self._is_stopping = store, monitors, is_stopping
        self._prefixes, self._most = sorted(set(settings.watch)), settings.max_watched
        key = zlib.crc32(orjson.dumps(self._prefixes))
        self._path = Path(store.folder.path, "metrics", f"watch-{key:08x}")
        self._task: asyncio.Task[None] | None = None
        self._watcher: Watcher | None = None

    def start(self) -> None:
        """On the running loop, unless it runs already."""
        if self._prefixes and (self._task is None or self._task.done()):
            self._task = asyncio.create_task(self._run(), context=Context())

    def collect(self) -> Iterator[Metric]:
        from prometheus_client.core import CounterMetricFamily as Counter
        from prometheus_client.core import GaugeMetricFamily as Gauge

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(f"tensorside_tensor_{name}", meaning, labels=["tensor"])

        if not self._prefixes:
            return
        nonfinite = gauge("nonfinite", "Elements that are NaN or infinite.")
        mean, std = gauge("mean", "Of the finite values."), gauge("std", "Of the finite values.")
        version = gauge("version", "The one that these figures describe.")
        age = gauge("age_seconds", "Since that version was written.")
        bad_versions = Counter(
            "tensorside_tensor_nonfinite_versions", "With a NaN or an infinity.", labels=["tensor"]
        )
        report, now = self._report(), time.time()
        for name, figures in report["tensors"].items():
            nonfinite.add_metric([name], figures["nonfinite"])
            mean.add_metric([name], math.nan if figures["mean"] is None else figures["mean"])
            std.add_metric([name], math.nan if figures["std"] is None else figures["std"])
            version.add_metric([name], figures["version"])
            age.add_metric([name], max(now - figures["modified"], 0))
            bad_versions.add_metric([name], figures["nonfinite_versions"])
        yield from (nonfinite, mean, std, version, age, bad_versions)
        yield Gauge("tensorside_unwatched_tensors", "Beyond --max-watched.", report["left_out"])

    def _report(self) -> Report:
        if (watcher := self._watcher) is not None:
            return watcher.report()
        with suppress(FileNotFoundError, orjson.JSONDecodeError):  # a power cut can empty it
            saved: Report = orjson.loads(self._path.read_bytes())
            return saved
        return {"tensors": {}, "left_out": 0}

    async def _run(self) -> None:
        caller_is_gone.set(self._is_stopping)
        last_fault = None
        while not self._is_stopping():
            try:
                with self._path.with_suffix(".lock").open("ab") as lock:
                    if disk.try_flock(lock.fileno()):
                        await self._lead()
            except* Busy:  # the service is stopping
                pass
            except* Exception as faults:
                if repr(faults) != last_fault:
                    logger.exception("--watch has stopped, and will start again")
                last_fault = repr(faults)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _lead(self) -> None:
        watcher = self._watcher = Watcher(self._store, self._most)
        try:
            async with asyncio.TaskGroup() as tasks:
                for prefix in self._prefixes:
                    tasks.create_task(self._follow(prefix, watcher))
                tasks.create_task(watcher.run())
                tasks.create_task(self._keep_saving(watcher))
        finally:
            self._watcher = None

    async def _follow(self, prefix: str, watcher: Watcher) -> None:
        async with self._monitors.here().subscribe(prefix) as subscription:
            changes = subscription.present()
            while subscription.is_open:
                for change in changes:
                    watcher.note(change)
                changes = await subscription.next(None)
        raise Busy("the service is stopping")

    async def _keep_saving(self, watcher: Watcher) -> None:
        while True:
            watcher.changed.clear()
            await asyncio.to_thread(self._save, orjson.dumps(watcher.report()))
            await asyncio.sleep(_SAVE_SECONDS)
            await watcher.changed.wait()

    def _save(self, text: bytes) -> None:
        try:
            (new := self._path.with_suffix(".new")).write_bytes(text)
            os.replace(new, self._path)
        except OSError:  # on a full disk, no figures are better than old ones
            self._path.unlink(missing_ok=True)

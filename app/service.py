"""What one worker keeps while it runs: the store, its threads, and the chores in the background."""

import asyncio
import contextvars
import logging
import sqlite3
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from app.access.policy import AccessPolicy
from app.access.tokens import HideTokens
from app.budget import Budget
from app.metrics import Metrics
from app.monitors import Monitors
from app.preload import Preload, source_gauges
from app.settings import Settings, unknown_variables
from app.sources import open_source
from app.watch import WatchMetrics
from core.errors import Busy, InvalidRequest, UnusableFolder
from core.operations.describing import StateCounter
from core.storage import Store
from core.storage.buffers.waiting import WouldWait
from core.storage.space import TIDY_SECONDS

_ACCESS_LOGGERS = ("tensorside.access", "uvicorn.access")

logger = logging.getLogger("tensorside")


def open_store(settings: Settings) -> Store:
    if (settings.preload or settings.follow) and settings.source is None:
        flag = "--follow" if settings.follow else "--preload"
        raise InvalidRequest(f"{flag} needs a --source to load from")
    capacity = None if settings.capacity is None else int(settings.capacity)
    try:
        return Store(
            settings.data_dir, capacity_bytes=capacity, limits=settings.limits, group=settings.group
        )
    except (OSError, sqlite3.Error) as error:
        member = "" if settings.group is None else ", and belong to the --share-group"
        raise UnusableFolder(
            f"the data folder {settings.data_dir} cannot be used: {error}. The service's user "
            f"must be able to write there{member}; or choose another --data-dir"
        ) from None


class Service:
    def __init__(self, settings: Settings, operations: Sequence[str]) -> None:
        for warning in unknown_variables():
            logger.warning("%s", warning)
        self.settings = settings
        self.access = AccessPolicy(settings)
        self.source = open_source(settings.source, settings.max_stall_seconds)
        self.store = open_store(settings)
        self.limits = self.store.limits
        self.budget = Budget(settings.max_memory, self.limits.lock_seconds)
        self.states = StateCounter(self.store)
        self._stopping = threading.Event()
        self.monitors = Monitors(self.store, self._stopping)
        self.watch = WatchMetrics(self.store, self.monitors, settings, self._stopping.is_set)
        self.metrics = Metrics(self.store, self.states, operations)
        self.metrics.collectors.append(self.watch.collect)
        self.store.on_lock_wait = self.metrics.record_lock_wait
        self.preload: Preload | None = None
        if self.source and (settings.preload or settings.follow):
            self.preload = preload = Preload(
                self.store, self.source, settings.follow, settings.run_id
            )
            self.metrics.collectors.append(lambda: source_gauges(preload.outcome()))
        self._threads = ThreadPoolExecutor(self.budget.most_threads, "request")
        self._hide_tokens = HideTokens(self.access.tokens)
        for name in _ACCESS_LOGGERS:
            logging.getLogger(name).addFilter(self._hide_tokens)
        self._last_tidy_fault: str | None = None
        self._tidy()  # what expired while the service was down is never served
        self._tidier = threading.Thread(target=self._keep_tidy, name="tidy", daemon=True)
        self._tidier.start()
        if self.preload:
            threading.Thread(target=self.preload.run, args=[self._stopping], daemon=True).start()

    def close(self) -> None:
        """Whatever is still being written after a second is left to recovery."""
        self._stopping.set()
        waiting = threading.Thread(target=self._threads.shutdown, daemon=True)
        waiting.start()
        waiting.join(1)
        self._tidier.join(1)
        self.store.close()
        for name in _ACCESS_LOGGERS:
            logging.getLogger(name).removeFilter(self._hide_tokens)

    def in_thread[T, *Ts](self, work: Callable[[*Ts], T], *arguments: *Ts) -> asyncio.Future[T]:
        """For work that the budget has admitted: a route calls its request's `in_thread`."""
        context = contextvars.copy_context()
        return asyncio.get_running_loop().run_in_executor(
            self._threads, lambda: context.run(work, *arguments)
        )

    async def inline_or_in_thread[T](self, work: Callable[[bool], T]) -> T:
        try:
            return work(False)
        except WouldWait:
            pass
        return await self.in_thread(work, True)

    def _keep_tidy(self) -> None:
        while not self._stopping.wait(TIDY_SECONDS):
            self._tidy()

    def _tidy(self) -> None:
        try:
            self.store.folder.check_in_place()
            self.store.tidy()
            self.store.delete_expired()
            self._last_tidy_fault = None
        except Exception as error:
            if repr(error) != self._last_tidy_fault:  # it is tried four times a second
                unexpected = not isinstance(error, Busy)
                logger.error("the data folder cannot be tidied: %s", error, exc_info=unexpected)
            self._last_tidy_fault = repr(error)

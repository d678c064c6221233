"""What one worker keeps while it runs: the store, its threads, and the chores in the background."""

import asyncio
import ctypes
import gc
import logging
import multiprocessing
import os
import signal
import sqlite3
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from app.access import HideToken
from app.metrics import Metrics
from app.preload import Preload
from app.settings import Settings
from app.sources import open_source
from core.errors import InvalidRequest, UnusableFolder
from core.storage import Store
from core.storage.buffers.open_tensors import Lock
from core.storage.buffers.waiting import WouldWait
from core.storage.space import TIDY_SECONDS

# A stalled upload or a wait for a lock occupies a thread, so there must be plenty.
_MOST_THREADS = 2048
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8

logger = logging.getLogger("tensorside")


def open_store(settings: Settings) -> Store:
    if settings.preload and settings.source is None:
        raise InvalidRequest("--preload needs a --source to load from")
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
        self.source = open_source(settings.source, settings.max_stall_seconds)
        self.store = open_store(settings)
        self.limits = self.store.limits
        self.token = settings.token.encode() if settings.token else None
        self.metrics = Metrics(self.store, operations)
        self.store.on_lock_wait = self.metrics.record_lock_wait
        self.preload = Preload(
            self.store, self.source if settings.preload else None, settings.run_id
        )
        self._threads = ThreadPoolExecutor(_MOST_THREADS, "request")
        self._stopping = threading.Event()
        self._tidier = threading.Thread(target=self._keep_tidy, name="tidy", daemon=True)
        self._tidier.start()
        threading.Thread(target=self.preload.run, args=[self._stopping], daemon=True).start()
        threading.Thread(target=_stop_with_supervisor, daemon=True).start()
        if settings.token:
            logging.getLogger("uvicorn.access").addFilter(HideToken(settings.token))
        _keep_blocks_on_the_heap()
        gc.freeze()  # or each full collection walks all modules while requests wait
        gc.enable()

    def close(self) -> None:
        """Whatever is still being written after a second is left to recovery."""
        self._stopping.set()
        waiting = threading.Thread(target=self._threads.shutdown, daemon=True)
        waiting.start()
        waiting.join(1)
        self._tidier.join(1)
        self.store.close()

    def in_thread[T, *Ts](self, work: Callable[[*Ts], T], *arguments: *Ts) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)

    async def soon[T](self, work: Callable[[bool], T]) -> T:
        """Try `work(wait=False)` on the event loop, which saves two thread switches."""
        try:
            return work(False)
        except WouldWait:
            pass
        return await self.in_thread(work, True)

    async def read(self, name: str) -> Lock:
        """For a read that may last: it takes its turn behind waiting writers."""

        def attempt(wait: bool) -> Lock:
            lock = self.store.read(name, wait)
            if not wait and lock.tensor.buffer.has_waiter():
                lock.release()
                raise WouldWait
            return lock

        return await self.soon(attempt)

    def _keep_tidy(self) -> None:
        while not self._stopping.wait(TIDY_SECONDS):
            try:
                self.store.tidy()
            except Exception:
                logger.exception("the data folder could not be tidied")


def _stop_with_supervisor() -> None:
    """Workers that outlived a killed supervisor would keep the port from the next start."""
    if supervisor := multiprocessing.parent_process():
        supervisor.join()
        os.kill(os.getpid(), signal.SIGTERM)


def _keep_blocks_on_the_heap() -> None:
    """By default glibc maps and unmaps each large block, whose page faults halve throughput."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 8 << 20)
        mallopt(_M_TRIM_THRESHOLD, 16 << 20)
        mallopt(_M_ARENA_MAX, 1)

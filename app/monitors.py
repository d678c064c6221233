"""A worker's `Monitor`, which is closed as soon as the server begins to stop."""

import asyncio
import signal
import threading
from contextvars import Context

from core.storage import Store
from core.storage.changes import Monitor

_TICK_SECONDS = 0.1  # as uvicorn's own


class Monitors:
    """One for each event loop. A worker has one loop, but a TestClient may make many."""

    def __init__(self, store: Store, stopping: threading.Event) -> None:
        self._store, self._stopping = store, stopping
        self._running: dict[asyncio.AbstractEventLoop, tuple[Monitor, asyncio.Task[None]]] = {}

    def here(self) -> Monitor:
        loop = asyncio.get_running_loop()
        if loop not in self._running:
            monitor = Monitor(self._store.folder, self._store.catalog)
            closer = loop.create_task(self._close_in_time(monitor), context=Context())
            self._running[loop] = monitor, closer
        return self._running[loop][0]

    async def _close_in_time(self, monitor: Monitor) -> None:
        try:
            while not (self._stopping.is_set() or _server_is_stopping()):
                await asyncio.sleep(_TICK_SECONDS)
        finally:
            monitor.close()
            del self._running[asyncio.get_running_loop()]


def _server_is_stopping() -> bool:
    """uvicorn waits for open requests before it tells the application, so ask it ourselves."""
    server = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    return getattr(server, "should_exit", False)

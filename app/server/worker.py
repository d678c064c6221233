"""What each worker of `tensorside serve` does to its process as it loads the application."""

import ctypes
import gc
import multiprocessing
import os
import signal
import threading
import time

from starlette.types import ASGIApp
from uvicorn.importer import import_from_string

from app.settings import Settings

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_TRIM_SECONDS = 1


def load_app() -> ASGIApp:
    app: ASGIApp = import_from_string(Settings().app)
    threading.Thread(target=_stop_with_supervisor, daemon=True).start()
    _keep_blocks_on_the_heap()
    threading.Thread(target=_keep_trimming_the_heap, daemon=True).start()
    gc.freeze()  # or each full collection walks all modules while requests wait
    gc.enable()
    return app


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


def _keep_trimming_the_heap() -> None:
    """glibc gives back only the heap's top, so one small block can pin what a request has freed."""
    while malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        time.sleep(_TRIM_SECONDS)
        malloc_trim(0)

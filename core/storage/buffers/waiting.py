"""Waiting for a lock by polling: `flock` can neither time out nor be fair."""

import time
from collections.abc import Callable

from core.errors import Busy
from core.tensor import TensorInfo

QUICK_BYTES = 2 << 20

_SHORTEST_PAUSE, _LONGEST_PAUSE = 50e-6, 0.025


class WouldWait(Exception):
    """The caller asked not to wait. Nothing has changed: it can call again from a thread."""


def is_quick(part: TensorInfo) -> bool:
    """Whether moving these elements takes a few milliseconds at most, page faults included."""
    return part.nbytes <= QUICK_BYTES and part.span_bytes <= 40 * QUICK_BYTES


class Timeout:
    """One request's time to wait for a lock, with pauses that grow."""

    __slots__ = ("_first", "_on_pause", "_seconds", "_started", "since_ns")

    def __init__(self, seconds: float, on_pause: Callable[[float, bool], None]) -> None:
        """`on_pause` learns each pause's length, and whether it was the first."""
        self.since_ns, self._first = time.time_ns(), True
        self._seconds, self._on_pause, self._started = seconds, on_pause, time.monotonic()

    @property
    def waited_seconds(self) -> float:
        return time.monotonic() - self._started

    def pause(self, locked: str = "this tensor") -> None:
        waited = self.waited_seconds
        if waited > self._seconds:
            raise self._expired(locked)
        time.sleep(min(max(waited / 16, _SHORTEST_PAUSE), _LONGEST_PAUSE))
        self._on_pause(self.waited_seconds - waited, self._first)
        self._first = False

    def _expired(self, locked: str) -> Exception:
        return Busy(
            f"another process or request has kept {locked} locked for {self._seconds:g} s; "
            "try again, or look for a neighbour that does not let go of its lock"
        )


class Attempt(Timeout):
    """One short try within a longer wait, at that wait's place in the queue."""

    __slots__ = ()

    def __init__(self, seconds: float, since_ns: int) -> None:
        super().__init__(seconds, lambda seconds, first: None)
        self.since_ns = since_ns

    def _expired(self, locked: str) -> Exception:
        return WouldWait()

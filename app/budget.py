"""The bound on what a worker's requests hold at once, in memory and so in threads.

A request is admitted before it takes a thread or reads a large body. It may then grow, but never
waits for that while it holds a lock. Light work has a share that heavy work cannot take.
"""

import asyncio
import threading
from collections import deque
from typing import NamedTuple

from core.errors import Busy

LIGHT_BYTES = 128 << 10  # a thread that waits for a lock, and a small body
HEAVY_BYTES = 4 << 20  # a thread that works on a block at a time

_MOST_WAITING = 512  # each holds what its socket has delivered so far
_HINT = "try again, or raise {max_memory}"


class OverBudget(Busy):
    """A request has no room to grow to `needed_bytes` now."""

    def __init__(self, needed_bytes: int) -> None:
        super().__init__("other requests hold the memory that this one needs", _HINT)
        self.needed_bytes = needed_bytes


class _Waiter(NamedTuple):
    nbytes: int
    admitted: asyncio.Future[None]


class Pool:
    """Bytes, handed out in the order in which they were asked for."""

    def __init__(self, total_bytes: int, admission_bytes: int) -> None:
        """What lies between the two is left for admitted requests to grow into."""
        self.used_bytes = 0
        self._total_bytes, self._admission_bytes = total_bytes, admission_bytes
        self._waiters: deque[_Waiter] = deque()
        self._guard = threading.Lock()

    async def admit(self, nbytes: int, seconds: float) -> None:
        with self._guard:
            if not self._waiters and self._admits(nbytes):
                self.used_bytes += nbytes
                return
            if len(self._waiters) >= _MOST_WAITING:
                raise Busy("the service has all the work that it can hold", _HINT)
            waiter = _Waiter(nbytes, asyncio.get_running_loop().create_future())
            self._waiters.append(waiter)
        try:
            await asyncio.wait([waiter.admitted], timeout=seconds)
            if not waiter.admitted.done():
                raise Busy(f"other requests have held the memory for {seconds:g} s", _HINT)
        except BaseException:
            self._give_up(waiter)
            raise

    def try_grow(self, nbytes: int, held_bytes: int) -> bool:
        """A request that is alone always may, or it could never be served."""
        with self._guard:
            if self.used_bytes + nbytes > self._total_bytes and self.used_bytes > held_bytes:
                return False
            self.used_bytes += nbytes
            return True

    def release(self, nbytes: int) -> None:
        with self._guard:
            self.used_bytes -= nbytes
            while self._waiters and self._admits(self._waiters[0].nbytes):
                nbytes, admitted = self._waiters.popleft()
                self.used_bytes += nbytes
                admitted.get_loop().call_soon_threadsafe(admitted.set_result, None)

    def _admits(self, nbytes: int) -> bool:
        return not self.used_bytes or self.used_bytes + nbytes <= self._admission_bytes

    def _give_up(self, waiter: _Waiter) -> None:
        with self._guard:
            still_waiting = waiter in self._waiters
            if still_waiting:
                self._waiters.remove(waiter)
        self.release(0 if still_waiting else waiter.nbytes)


class Budget:
    def __init__(self, total_bytes: int, wait_seconds: float) -> None:
        eighth = total_bytes // 8
        self.light = Pool(eighth, eighth)
        self.heavy = Pool(7 * eighth, 6 * eighth)
        self.wait_seconds = wait_seconds
        self.most_threads = eighth // LIGHT_BYTES + 7 * eighth // HEAVY_BYTES + 2


class Reservation:
    """One request's share of the budget."""

    __slots__ = ("_announced_bytes", "_budget", "_heavy_bytes", "_light_bytes")

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._light_bytes = self._heavy_bytes = self._announced_bytes = 0

    async def admit(self, *, light: bool, nbytes: int = HEAVY_BYTES) -> None:
        budget = self._budget
        if light and not (self._light_bytes or self._heavy_bytes):
            await budget.light.admit(LIGHT_BYTES, budget.wait_seconds)
            self._light_bytes = LIGHT_BYTES
        elif not light and self._heavy_bytes < nbytes:
            self.release()  # or requests that each hold a little could wait for one another
            await budget.heavy.admit(nbytes, budget.wait_seconds)
            self._heavy_bytes = nbytes

    def grow(self, nbytes: int) -> None:
        """Any thread may call it. It raises `OverBudget` rather than wait."""
        needed = self._announced_bytes + nbytes
        if needed > max(self._heavy_bytes, LIGHT_BYTES):
            if not self._budget.heavy.try_grow(needed - self._heavy_bytes, self._heavy_bytes):
                raise OverBudget(needed)
            self._heavy_bytes = needed
        self._announced_bytes = needed

    def start_over(self) -> None:
        """What was announced so far has been freed, and will be announced again."""
        self._announced_bytes = 0

    def release(self) -> None:
        if self._light_bytes:
            self._budget.light.release(self._light_bytes)
        if self._heavy_bytes:
            self._budget.heavy.release(self._heavy_bytes)
        self._light_bytes = self._heavy_bytes = self._announced_bytes = 0

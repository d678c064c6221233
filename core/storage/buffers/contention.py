"""Waiting for several buffers while holding none of them.

A neighbour locks its buffers in an order of its own, so keeping one while waiting for another can
deadlock. Whoever needs several takes them all, or gives them all back and waits here.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from core.cancellation import check_cancelled
from core.errors import Damaged
from core.storage.buffers.open_tensors import Lock, OpenTensor, OpenTensors
from core.storage.buffers.waiting import Attempt, Timeout, WouldWait
from core.storage.entry import Entry

_BRIEF_LOCK_SECONDS = 0.002  # a point read's lock is not worth giving everything back for

# Claims on the busy buffers keep new readers out, so that all come free together. But a neighbour
# may hold one and wait behind our claim on another, so after each round they are lifted for
# longer than it sleeps. The last round outlasts a download's lock.
_ROUND_SECONDS = (0.05, 0.25, 1.0, 4.0)
_LIFTED_SECONDS = 0.03


class Contention:
    def __init__(self, tensors: OpenTensors, mode: int, timeout: Timeout) -> None:
        self._tensors, self._mode, self._timeout = tensors, mode, timeout
        self._busy: dict[str, OpenTensor] = {}  # by file: all that were ever found locked
        self._rounds, self._round_started = 0, time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lift_claims()

    def was_busy(self, entry: Entry) -> bool:
        return entry.file in self._busy

    def lock(self, entry: Entry, seconds: float = _BRIEF_LOCK_SECONDS) -> Lock:
        """Raises `WouldWait` if the buffer is busy: then give back what you hold, and `wait`."""
        tensor, attempt = self._tensors.open(entry), Attempt(seconds, self._timeout.since_ns)
        try:
            return self._tensors.lock_within(tensor, self._mode, attempt)
        except WouldWait:
            self._busy[entry.file] = tensor
            raise

    def wait(self, entries: Iterable[Entry]) -> None:
        """Until every busy buffer is free at once. It first finds all the busy ones among these."""
        for entry in entries:
            with suppress(WouldWait, Damaged):
                self.lock(entry, 0).release()
        while True:
            check_cancelled()
            self._timeout.pause()
            self._end_round_if_due()
            free = [self._claim(tensor) for tensor in self._busy.values()]
            if all(free):
                return

    def _claim(self, tensor: OpenTensor) -> bool:
        """Says whether the buffer is free."""
        since_ns, free = self._timeout.since_ns, True
        try:
            self.lock(tensor.entry, 0).release()
        except WouldWait:
            free = False
        except Damaged:
            return True
        if not tensor.buffer.has_waiter(since_ns):
            tensor.buffer.claim_turn(since_ns)
        return free

    def _end_round_if_due(self) -> None:
        seconds = _ROUND_SECONDS[min(self._rounds, len(_ROUND_SECONDS) - 1)]
        if time.monotonic() - self._round_started > seconds:
            self._lift_claims()
            time.sleep(_LIFTED_SECONDS)
            self._rounds, self._round_started = self._rounds + 1, time.monotonic()

    def _lift_claims(self) -> None:
        for tensor in self._busy.values():
            tensor.buffer.leave_turnstile(self._timeout.since_ns)

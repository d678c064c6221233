"""Taking locks in turn. `flock` belongs to the open file, so each thread has its own descriptor."""

import os
import time
from collections.abc import Mapping
from fcntl import LOCK_NB, LOCK_UN, flock
from weakref import WeakSet

from tensorside_client.errors import Busy
from tensorside_client.sharing.attachment import Attachment
from tensorside_client.sharing.buffer_file import (
    CLEAN,
    DELETED,
    FORMAT_AND_STATE,
    PENDING,
    REMOVALS,
    VERSION,
    WAITER_UNTIL,
)

EXCLUSIVE = -1  # as a lock's depth

_SHORTEST_PAUSE, _LONGEST_PAUSE = 50e-6, 0.025

# Whoever needs several buffers claims all the busy ones, so that they come free together. Someone
# may hold one of them and wait behind our claim on another, so after each round the claims are
# lifted for longer than it sleeps.
_FIRST_ROUND_SECONDS, _LONGEST_ROUND_SECONDS = 0.0625, 4.0
_LIFTED_SECONDS = 0.03


class Lock:
    """One thread's lock on one tensor. Reading blocks may nest: `depth` counts them."""

    __slots__ = ("__weakref__", "attachment", "depth", "fd", "file", "removals")

    def __init__(self, attachment: Attachment) -> None:
        self.attachment, self.file = attachment, attachment.file
        self.fd: int | None = None
        self.depth = self.removals = 0
        _all.add(self)

    def take_at_once(self, flags: int) -> bool:
        """Nearly always nobody waits and nothing is amiss, and then one system call is enough."""
        file = self.file
        words = file.words
        if self.depth or self.fd is None or words[WAITER_UNTIL]:
            return False
        try:
            flock(self.fd, flags)
            is_clean = words[FORMAT_AND_STATE] == CLEAN
            if is_clean and words[VERSION] and words[REMOVALS] == file.removals_seen:
                return True
        except BlockingIOError:
            return False
        except BaseException:
            self.release()
            raise
        self.release()
        return False

    def refresh(self) -> None:
        """Raises NotFound, or moves on to the tensor that has replaced this one."""
        file, self.removals = self.attachment.current()
        if file is not self.file:
            self.close()
            self.file = file
        if self.fd is None:
            self.fd = file.reopen()

    def try_take(self, mode: int, since_ns: int, contended: set["Lock"]) -> bool:
        """Whatever it answers, the lock may be held afterwards."""
        file = self.file
        if self.fd is None:
            return False
        if file.has_older_waiter(since_ns) or not _try_flock(self.fd, mode):
            contended.add(self)
            return False
        if file.state[0] & (PENDING | DELETED):
            contended.discard(self)  # whoever finishes that write must not queue behind us
            file.leave_turnstile(since_ns)
            return False
        return file.words[REMOVALS] == self.removals

    def release(self) -> None:
        self.depth = 0
        if self.fd is not None:
            flock(self.fd, LOCK_UN)

    def close(self) -> None:
        fd, self.fd, self.depth = self.fd, None, 0
        if fd is not None:
            os.close(fd)

    __del__ = close


def take_all(modes: Mapping[Lock, int]) -> None:
    """All of these locks, holding none while it waits. After an exception, release them all."""
    since_ns, started = time.time_ns(), time.monotonic()
    round_seconds = round_ends = _FIRST_ROUND_SECONDS
    contended: set[Lock] = set()
    try:
        while True:
            for lock in modes:
                lock.refresh()
            busy = [lock for lock in modes if not lock.try_take(modes[lock], since_ns, contended)]
            if not busy:
                return
            for lock in modes:
                lock.release()
            waited = time.monotonic() - started
            _check_timeouts(busy, waited)
            if len(modes) > 1 and waited > round_ends:
                _leave_turnstiles(contended, since_ns)
                time.sleep(_LIFTED_SECONDS)
                round_seconds = min(4 * round_seconds, _LONGEST_ROUND_SECONDS)
                round_ends = waited + round_seconds
            else:
                for lock in contended:
                    lock.file.claim_turn(since_ns)
                time.sleep(min(max(waited / 16, _SHORTEST_PAUSE), _LONGEST_PAUSE))
    finally:
        _leave_turnstiles(contended, since_ns)


def _try_flock(fd: int, mode: int) -> bool:
    try:
        flock(fd, mode | LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _leave_turnstiles(locks: set[Lock], since_ns: int) -> None:
    for lock in locks:
        lock.file.leave_turnstile(since_ns)


def _check_timeouts(busy: list[Lock], waited: float) -> None:
    for lock in busy:
        name, timeout = lock.file.name, lock.attachment.timeout
        if timeout is None or waited < timeout:
            continue
        if lock.file.state[0] & PENDING:
            raise Busy(
                f"a load of {name} is still unfinished after {timeout} s; "
                "if the service has died, starting it again finishes the load"
            )
        raise Busy(
            f"another process or thread has kept {name} locked for {timeout} s; "
            "try again, or look for a neighbour that does not let go of its lock"
        )


def _forget_inherited() -> None:
    """A child's copy of a descriptor shares the parent's lock, and keeps it if the parent dies."""
    for lock in list(_all):
        lock.close()


_all: WeakSet[Lock] = WeakSet()
os.register_at_fork(after_in_child=_forget_inherited)

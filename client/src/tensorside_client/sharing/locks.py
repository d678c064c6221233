"""The `with` blocks. `flock` belongs to the open file, so each thread has its own descriptor."""

import os
from fcntl import LOCK_EX, LOCK_NB, LOCK_SH, LOCK_UN, flock
from weakref import WeakSet

from tensorside_client.arrays import Array
from tensorside_client.errors import NotLoaded, ReadOnly
from tensorside_client.sharing.buffer_file import (
    CLEAN,
    FORMAT_AND_STATE,
    REMOVALS,
    VERSION,
    WAITER_UNTIL,
    WRITING,
    BufferFile,
)

_SHARED_AT_ONCE = LOCK_SH | LOCK_NB
_EXCLUSIVE = -1


class Reading:
    """One thread's lock on one buffer. Blocks may nest: `depth` counts them."""

    __slots__ = ("__weakref__", "depth", "fd", "file")

    def __init__(self, file: BufferFile) -> None:
        self.file, self.fd, self.depth = file, -1, 0
        _all.add(self)

    def __enter__(self) -> Array:
        file = self.file
        words = file.words
        if self.depth:
            return self._nest()
        try:
            # Nearly always nobody waits and nothing is amiss, and this is all there is to do.
            if not (
                self.fd >= 0
                and not words[WAITER_UNTIL]
                and not flock(self.fd, _SHARED_AT_ONCE)  # type: ignore[func-returns-value]
                and words[FORMAT_AND_STATE] == CLEAN
                and words[VERSION]
                and words[REMOVALS] == file.removals_seen
            ):
                self._wait()
        except BlockingIOError:
            self._wait()
        except BaseException:
            self.release()
            raise
        self.depth = 1
        return file.readable

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.depth -= 1
        if not self.depth:
            flock(self.fd, LOCK_UN)
        elif self.depth < 0:  # the block began before a fork, and its lock is the parent's
            self.depth = 0

    def take(self, mode: int) -> None:
        self.release()
        if self.fd < 0:
            self.fd = self.file.open()
        self.file.lock(self.fd, mode)

    def release(self) -> None:
        self.depth = 0
        if self.fd >= 0:
            flock(self.fd, LOCK_UN)

    def close(self) -> None:
        fd, self.fd, self.depth = self.fd, -1, 0
        if fd >= 0:
            os.close(fd)

    __del__ = close

    def _wait(self) -> None:
        file = self.file
        self.take(LOCK_SH)
        torn = file.state[0] & WRITING
        if torn or not file.words[VERSION]:
            self.release()
            raise file.torn() if torn else NotLoaded(f"nothing has been written to {file.name} yet")

    def _nest(self) -> Array:
        if self.depth == _EXCLUSIVE:
            raise _nested(self.file)
        self.depth += 1
        return self.file.readable


class Writing:
    """One write. Unless the block ends without an exception, the tensor is left torn."""

    __slots__ = ("_array", "_lock", "_whole")

    def __init__(self, lock: Reading, whole: bool) -> None:
        self._lock, self._whole = lock, whole

    def __enter__(self) -> Array:
        lock, file = self._lock, self._lock.file
        if lock.depth:
            raise _nested(file)
        if file.descriptor["read_only"]:
            raise ReadOnly(f"the elements of {file.name} may overlap, so it cannot be written")
        try:
            lock.take(LOCK_EX)
            if file.state[0] & WRITING and not (self._whole and _covers_buffer(file)):
                raise file.torn()
            self._array = file.writable.view()
        except BaseException:
            lock.release()
            raise
        lock.depth = _EXCLUSIVE
        file.state[0] |= WRITING
        return self._array

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        lock, file = self._lock, self._lock.file
        try:
            if kind is None and lock.depth == _EXCLUSIVE:
                file.words[VERSION] += 1
                file.state[0] &= ~WRITING
            self._array.flags.writeable = False  # a name that outlives the block
        finally:
            lock.release()


def _covers_buffer(file: BufferFile) -> bool:
    return file.descriptor["parent"] is None or file.writable.nbytes == file.descriptor["size"]


def _nested(file: BufferFile) -> RuntimeError:
    return RuntimeError(
        f"this thread holds the lock of {file.name} already, and would wait for itself; "
        "only reading() nests, inside reading(). The array of writing() can be read too"
    )


def _forget_inherited() -> None:
    """A child's copy of a descriptor shares the parent's lock, and keeps it if the parent dies."""
    for lock in list(_all):
        lock.close()


_all: WeakSet[Reading] = WeakSet()
os.register_at_fork(after_in_child=_forget_inherited)

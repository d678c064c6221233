"""One mapped buffer file: its lock, its trailer, and writing into it."""

import mmap
import os
import time
from fcntl import LOCK_EX, LOCK_NB, LOCK_SH, LOCK_UN, flock

import numpy as np

from core.blocks import copy, put_points
from core.cancellation import check_cancelled
from core.dtypes import Array
from core.errors import Damaged
from core.storage import disk
from core.storage.buffers import futex
from core.storage.buffers.sparse_writes import is_sparse, write_points
from core.storage.buffers.trailer import (
    STATUS,
    STATUS_AT,
    TRAILER_BYTES,
    TURNSTILE,
    TURNSTILE_AT,
    VERSION_AT,
    WRITING,
    Status,
    parse_trailer,
    trailer_offset,
)
from core.storage.buffers.waiting import Timeout, WouldWait
from core.tensor import TensorInfo

_CLAIM_NS = 100_000_000
_LONGEST_CLAIM_NS = 1_000_000_000  # one that lies further ahead comes from a clock that was reset
_LARGE_WRITE_BYTES = 256 << 10
_FAULT_AROUND_BYTES = 64 << 10
_UNMAP_BYTES = 64 << 20


class BufferFile:
    """The mapping and its descriptors close when the last user lets go of this object."""

    __slots__ = ("__weakref__", "_identity", "_idle", "_length", "_path", "_trailer", "map")

    def __init__(self, path: str, size_bytes: int) -> None:
        self._path, self._trailer = path, trailer_offset(size_bytes)
        self._length = self._trailer + TRAILER_BYTES
        fd = _open(path)
        parse_trailer(os.pread(fd, TRAILER_BYTES, self._trailer), size_bytes)
        self.map, self._identity = mmap.mmap(fd, self._length), os.fstat(fd)
        self._idle = [fd]  # flock belongs to the open file, so each holder needs its own

    def lock(self, mode: int, timeout: Timeout | None) -> disk.Fd:
        """Take the lock in turn. Without timeout: now, out of turn, or raise `WouldWait`."""
        try:
            fd = self._idle.pop()
        except IndexError:
            fd = _open(self._path)
            self._check_in_place()
        if os.lseek(fd, 0, os.SEEK_END) < self._length:  # touching the map would be SIGBUS
            raise Damaged("is too short")
        if mode == LOCK_EX:
            self._check_in_place()
        try:
            if timeout is None:
                flock(fd, mode | LOCK_NB)
            else:
                self._wait_for_turn(fd, mode, timeout)
        except BlockingIOError:
            self.unlock(fd)
            raise WouldWait from None
        return fd

    def unlock(self, fd: disk.Fd) -> None:
        flock(fd, LOCK_UN)
        if not self._idle:
            self._idle.append(fd)

    def has_waiter(self, before_ns: int = 2**64) -> bool:
        """Whether someone has been waiting for the lock since before this moment."""
        since, until = TURNSTILE.unpack_from(self.map, self._trailer + TURNSTILE_AT)
        return bool(since < before_ns and 0 < until - time.time_ns() <= _LONGEST_CLAIM_NS)

    def claim_turn(self, since_ns: int) -> None:
        """Ask those who come later to wait. The claim lapses unless it is renewed."""
        at = self._trailer + TURNSTILE_AT
        TURNSTILE.pack_into(self.map, at, since_ns, time.time_ns() + _CLAIM_NS)

    def leave_turnstile(self, since_ns: int) -> None:
        at = self._trailer + TURNSTILE_AT
        if TURNSTILE.unpack_from(self.map, at)[0] == since_ns:
            TURNSTILE.pack_into(self.map, at, 0, 0)

    def status(self) -> Status:
        return tuple.__new__(Status, STATUS.unpack_from(self.map, self._trailer + STATUS_AT))

    def is_clean(self) -> bool:
        """Whether, at this moment, no write or delete has marked it."""
        return self.map.size() >= self._length and not self.status().state

    def set_status(self, fd: int, status: Status) -> None:
        """One system call, which a kill cannot split."""
        disk.write_at(fd, STATUS.pack(*status), self._trailer + STATUS_AT)

    def wake_neighbours(self) -> None:
        """After a write or a delete, once the lock is free for them."""
        futex.wake(self.map, self._trailer + VERSION_AT)

    def write(self, target: TensorInfo, values: Array, in_memory: bool) -> None:
        if target.nbytes >= max(_LARGE_WRITE_BYTES, target.size_bytes // 16):
            (prefault if in_memory else _unmap_pages)(self.map)
        with np.errstate(invalid="ignore"):  # a cast of a signalling NaN is no fault
            copy(target.view(self.map), values)

    def scatter(self, target: TensorInfo, index: Array, values: Array, in_memory: bool) -> None:
        if not in_memory and is_sparse(target, index):
            write_points(_open(self._path), target, index, values)
        else:
            put_points(target.view(self.map), index, values)

    def _check_in_place(self) -> None:
        """A write to a file that has lost its name would be lost, and a lock on a copy is none."""
        try:
            found = os.stat(self._path)
        except FileNotFoundError:
            raise Damaged("is missing") from None
        if not os.path.samestat(found, self._identity):
            raise Damaged("was swapped for another while the service ran")

    def _wait_for_turn(self, fd: int, mode: int, timeout: Timeout) -> None:
        """Defer to whoever has waited longer, so that readers cannot starve a writer."""
        try:
            while True:
                if not self.has_waiter(timeout.since_ns):
                    if disk.try_flock(fd, mode):
                        return
                    self.claim_turn(timeout.since_ns)
                check_cancelled()
                timeout.pause()
        finally:
            self.leave_turnstile(timeout.since_ns)


def peek_status(path: str, size_bytes: int) -> Status:
    """The trailer as it is now, with no mapping and no lock."""
    fd = _open(path)
    return parse_trailer(os.pread(fd, TRAILER_BYTES, trailer_offset(size_bytes)), size_bytes)


def inspect(path: str, size_bytes: int) -> tuple[Status, float]:
    """As `peek_status`, with the time of the last write. `WRITING` is set only if it is torn."""
    fd, at = _open(path), trailer_offset(size_bytes)
    status = parse_trailer(os.pread(fd, TRAILER_BYTES, at), size_bytes)
    if status.state & WRITING and disk.try_flock(fd, LOCK_SH):
        status = parse_trailer(os.pread(fd, TRAILER_BYTES, at), size_bytes)
        flock(fd, LOCK_UN)
    else:  # whoever set it still holds the lock
        status = status._replace(state=status.state & ~WRITING)
    return status, os.fstat(fd).st_mtime


def prefault(mapping: mmap.mmap) -> None:
    """On tmpfs a read fault maps 16 pages, writable, where a write fault maps one."""
    np.frombuffer(mapping, np.uint8)[::_FAULT_AROUND_BYTES].max()


def _unmap_pages(mapping: mmap.mmap) -> None:
    """A sync leaves pages write-protected, and those fault ten times slower than unmapped ones."""
    for start in range(0, len(mapping), _UNMAP_BYTES):  # in pieces: madvise holds the GIL
        mapping.madvise(mmap.MADV_DONTNEED, start, _UNMAP_BYTES)


def _open(path: str) -> disk.Fd:
    try:
        return disk.open_file(path)
    except FileNotFoundError:
        raise Damaged("is missing") from None

"""A mapped buffer file: its trailer, its turnstile, and what they say of one tensor."""

import errno
import mmap
import os
import struct
import time
from functools import cached_property

import numpy as np

from tensorside_client.arrays import Array, numpy_dtype
from tensorside_client.errors import Damaged, Forbidden, NotFound, Torn
from tensorside_client.results import Descriptor
from tensorside_client.sharing import futex

PENDING, WRITING, DELETED = 1, 2, 4

# The trailer as 64-bit words. One of them holds both the format and the state.
FORMAT_AND_STATE, VERSION, REMOVALS, WAITER_SINCE, WAITER_UNTIL = 1, 2, 3, 6, 7
CLEAN = 1  # format 1, and no flag

_TRAILER = struct.Struct("<8sI28xQ16x")  # magic, format, size_bytes
_STATE_AT, _VERSION_AT = 12, 16
_CLAIM_NS = 100_000_000
_LONGEST_CLAIM_NS = 1_000_000_000


class BufferFile:
    """The mapping ends when this and every array over it are gone, and never sooner."""

    def __init__(self, descriptor: Descriptor) -> None:
        self.descriptor, self.name = descriptor, descriptor["name"]
        self._trailer_at = descriptor["size"] + -descriptor["size"] % _TRAILER.size
        dtype, fd = numpy_dtype(descriptor["dtype"]), self.open()
        try:
            self._check_trailer(os.pread(fd, _TRAILER.size, self._trailer_at))
            # The mapping keeps a copy of this descriptor, so no lock is ever taken through it.
            memory = memoryview(mmap.mmap(fd, self._trailer_at + _TRAILER.size))
        finally:
            os.close(fd)
        trailer = memory[self._trailer_at :]
        self.words = trailer.cast("Q")
        self.state = trailer[_STATE_AT:_VERSION_AT].cast("I")
        self._version_address = np.frombuffer(trailer[_VERSION_AT:], np.uint8).ctypes.data

        shape, offset, strides = descriptor["shape"], descriptor["offset"], descriptor["strides"]
        self.writable: Array = np.ndarray(shape, dtype, memory, offset, strides)
        self.readable: Array = np.ndarray(shape, dtype, memory.toreadonly(), offset, strides)
        self.removals_seen = -1  # the trailer's count when the tensor was last known to exist

    def open(self) -> int:
        """A descriptor with a lock of its own."""
        path = self.descriptor["path"]
        try:
            return os.open(path, os.O_RDWR)
        except FileNotFoundError:
            raise NotFound(
                f"{self.name}'s file {path} is not here; attach() works on the service's host, "
                "and in a container that mounts its data folder at the same path"
            ) from None
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
            raise Forbidden(
                f"this process may not read and write {path} ({error.strerror}); run it as the "
                "service's user or in its --share-group, with the folder mounted for writing"
            ) from None

    def reopen(self) -> int | None:
        """As `open`, or None if the tensor has just been deleted."""
        try:
            return self.open()
        except NotFound:
            if self.state[0] & (PENDING | DELETED):
                return None
            raise Damaged(f"{self.name}'s file {self.descriptor['path']} is missing") from None

    def torn(self) -> Torn:
        whole = "its outermost parent" if self.descriptor["parent"] else "it"
        return Torn(
            f"a write to {self.name} was never finished, so its contents are torn; to repair that, "
            f"load the whole of {whole}, or set every element inside writing(whole=True)"
        )

    def has_older_waiter(self, since_ns: int) -> bool:
        words = self.words
        if not words[WAITER_UNTIL] or words[WAITER_SINCE] >= since_ns:
            return False
        return 0 < words[WAITER_UNTIL] - time.time_ns() <= _LONGEST_CLAIM_NS

    def claim_turn(self, since_ns: int) -> None:
        """Ask those who come later to wait. The claim lapses unless it is renewed."""
        if not self.has_older_waiter(since_ns):
            self.words[WAITER_SINCE] = since_ns
            self.words[WAITER_UNTIL] = time.time_ns() + _CLAIM_NS

    def leave_turnstile(self, since_ns: int) -> None:
        if self.words[WAITER_SINCE] == since_ns:
            self.words[WAITER_SINCE] = self.words[WAITER_UNTIL] = 0

    def sleep_at(self, version: int, seconds: float) -> None:
        """Until a writer wakes us, unless the version is no longer this one."""
        futex.wait(self._read_only_version[1], version, seconds)

    def announce_write(self, fd: int) -> None:
        futex.wake(self._version_address)  # other neighbours
        os.utime(fd)  # the service

    @cached_property
    def _read_only_version(self) -> tuple[Array, int]:
        """A second mapping, and its address: a wait on a writable page counts as a write to it."""
        page_at = self._trailer_at - self._trailer_at % mmap.PAGESIZE
        if (fd := self.reopen()) is None:
            return self.writable, self._version_address
        try:
            page = mmap.mmap(fd, 0, access=mmap.ACCESS_READ, offset=page_at)
        finally:
            os.close(fd)
        word = np.frombuffer(page, np.uint32, 1, self._trailer_at - page_at + _VERSION_AT)
        return word, word.ctypes.data

    def _check_trailer(self, data: bytes) -> None:
        path = self.descriptor["path"]
        magic, file_format, size = _TRAILER.unpack(data.ljust(_TRAILER.size, b"\0"))
        if magic == b"TSIDEBUF" and file_format != CLEAN:
            raise Damaged(f"{path} has format {file_format}, and this client knows 1; upgrade it")
        if (len(data), magic, size) != (_TRAILER.size, b"TSIDEBUF", self.descriptor["size"]):
            raise Damaged(f"{self.name}'s file {path} does not end in its trailer")

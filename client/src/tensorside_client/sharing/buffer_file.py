"""A mapped buffer file: its trailer, its turnstile, and what they say of one tensor."""

import errno
import mmap
import os
import struct
import time
from fcntl import LOCK_NB, LOCK_UN, flock

import numpy as np

from tensorside_client.arrays import Array, numpy_dtype
from tensorside_client.describing import Describe
from tensorside_client.errors import Busy, Damaged, Forbidden, NotFound, Torn
from tensorside_client.results import Descriptor
from tensorside_client.waiting import attempts

PENDING, WRITING, DELETED = 1, 2, 4

# The trailer as 64-bit words. One of them holds both the format and the state.
FORMAT_AND_STATE, VERSION, REMOVALS, WAITER_SINCE, WAITER_UNTIL = 1, 2, 3, 6, 7
CLEAN = 1  # format 1, and no flag

_TRAILER = struct.Struct("<8sI28xQ16x")  # magic, format, size_bytes
_STATE_AT = 12
_CLAIM_NS = 100_000_000
_LONGEST_CLAIM_NS = 1_000_000_000


class BufferFile:
    """The mapping ends when this and every array over it are gone, and never sooner."""

    def __init__(self, descriptor: Descriptor, describe: Describe, timeout: float | None) -> None:
        facts = self.descriptor = descriptor
        self.name, self._describe, self._timeout = descriptor["name"], describe, timeout
        dtype, trailer_at = (
            numpy_dtype(facts["dtype"]),
            facts["size"] + -facts["size"] % _TRAILER.size,
        )
        fd = self._open_first()
        try:
            self._check_trailer(os.pread(fd, _TRAILER.size, trailer_at))
            # The mapping keeps a copy of this descriptor, so no lock is ever taken through it.
            memory = memoryview(mmap.mmap(fd, trailer_at + _TRAILER.size))
        finally:
            os.close(fd)
        self.words = memory[trailer_at:].cast("Q")
        self.state = memory[trailer_at + _STATE_AT :][:4].cast("I")

        def over(buffer: memoryview) -> Array:
            return np.ndarray(facts["shape"], dtype, buffer, facts["offset"], facts["strides"])

        self.writable, self.readable = over(memory), over(memory.toreadonly())
        self.removals_seen = -1
        self.check_exists()

    def open(self) -> int:
        """A descriptor with a lock of its own."""
        try:
            return os.open(self.descriptor["path"], os.O_RDWR)
        except FileNotFoundError:
            self.check_exists()
            raise Damaged(f"{self.name}'s file {self.descriptor['path']} is missing") from None

    def lock(self, fd: int, mode: int) -> None:
        """Take the lock in turn, at a moment when the tensor exists and no load is unfinished."""
        words, since = self.words, time.time_ns()
        for _ in attempts(self._timeout):
            removals = self.check_exists()
            try:
                if self._take_turn(fd, mode, since):
                    if not self.state[0] & (PENDING | DELETED) and words[REMOVALS] == removals:
                        return
                    flock(fd, LOCK_UN)
            except BaseException:
                flock(fd, LOCK_UN)
                raise
        self._leave_turnstile(since)
        if self.state[0] & PENDING:
            raise Busy(
                f"a load of {self.name} is still unfinished after {self._timeout} s; "
                "if the service has died, starting it again finishes the load"
            )
        raise Busy(
            f"another process or thread has kept {self.name} locked for {self._timeout} s; "
            "try again, or look for a neighbour that does not let go of its lock"
        )

    def check_exists(self) -> int:
        """Raises NotFound, or gives the count of removals for which that is settled."""
        removals, gone = self.words[REMOVALS], bool(self.state[0] & DELETED)
        if removals != self.removals_seen and not gone:
            try:
                gone = self.descriptor["parent"] is not None and not self._is_registered()
            except ConnectionError:
                return removals  # its memory is still the parent's; the next lock asks again
        if gone:
            raise NotFound(f"{self.name} has been deleted; attach again if it is registered anew")
        self.removals_seen = removals
        return removals

    def torn(self) -> Torn:
        whole = "its outermost parent" if self.descriptor["parent"] else "it"
        return Torn(
            f"a write to {self.name} was never finished, so its contents are torn; to mend that, "
            f"load the whole of {whole}, or set every element inside writing(whole=True)"
        )

    def _take_turn(self, fd: int, mode: int, since: int) -> bool:
        words, now = self.words, time.time_ns()
        if words[WAITER_SINCE] < since and 0 < words[WAITER_UNTIL] - now <= _LONGEST_CLAIM_NS:
            return False
        try:
            flock(fd, mode | LOCK_NB)
        except BlockingIOError:
            words[WAITER_SINCE], words[WAITER_UNTIL] = since, now + _CLAIM_NS
            return False
        self._leave_turnstile(since)
        return True

    def _leave_turnstile(self, since: int) -> None:
        if self.words[WAITER_SINCE] == since:
            self.words[WAITER_SINCE] = self.words[WAITER_UNTIL] = 0

    def _is_registered(self) -> bool:
        try:
            return self._describe()["id"] == self.descriptor["id"]
        except NotFound:
            return False

    def _open_first(self) -> int:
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

    def _check_trailer(self, data: bytes) -> None:
        path = self.descriptor["path"]
        magic, file_format, size = _TRAILER.unpack(data.ljust(_TRAILER.size, b"\0"))
        if magic == b"TSIDEBUF" and file_format != CLEAN:
            raise Damaged(f"{path} has format {file_format}, and this client knows 1; upgrade it")
        if (len(data), magic, size) != (_TRAILER.size, b"TSIDEBUF", self.descriptor["size"]):
            raise Damaged(f"{self.name}'s file {path} does not end in its trailer")

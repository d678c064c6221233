"""A staging file: one request's bytes on their way in, and the intent that places them.

    header | staged elements … | intent (see intent.py)

    offset  type    field
    0       uint64  write           a random number for this use of the file; 0 while it is idle
    8       uint64  claim_bytes     the space that the write may take: staged, and new buffers
    16      uint64  creates         1 if it adds tensors; their buffers are named after `write`
    24      uint64  intent_offset
    32      uint64  intent_bytes    0 if there is no intent yet
    40      uint64  intent_crc32

Its owner holds an exclusive `flock`. A file in use that nobody has locked has lost its owner.
"""

import math
import mmap
import os
import re
import secrets
import struct
import zlib
from dataclasses import dataclass
from fcntl import LOCK_UN, flock
from typing import Self

import numpy as np

from core.dtypes import Array, Dtype
from core.storage import disk
from core.storage.buffers.file import prefault
from core.storage.writes.intent import NO_INTENT, Intent
from core.tensor import Shape

HEADER_BYTES = 64

_HEADER = struct.Struct("<6Q")
_NAME = re.compile("[0-9a-f]{16}")


@dataclass(slots=True)
class Header:
    write: int = 0
    claim_bytes: int = 0
    creates: int = 0
    intent_offset: int = 0
    intent_bytes: int = 0
    intent_crc32: int = 0

    @classmethod
    def read(cls, fd: int) -> Self:
        return cls(*_HEADER.unpack(os.pread(fd, _HEADER.size, 0).ljust(_HEADER.size, b"\0")))

    def save(self, fd: int) -> None:
        intent = self.intent_offset, self.intent_bytes, self.intent_crc32
        disk.write_at(fd, _HEADER.pack(self.write, self.claim_bytes, self.creates, *intent), 0)


class Journal:
    def __init__(self, folder: str, number: int, create: bool = False) -> None:
        self.number, self.path = number, journal_path(folder, number)
        self.fd = disk.create_file(self.path) if create else disk.open_file(self.path)
        self.header = Header()
        self.end = HEADER_BYTES  # of what this write has staged
        self._mapped: Array | None = None
        self._known_bytes = 0  # the file has at least these, while this is its owner

    @property
    def size_bytes(self) -> int:
        """All of them are allocated: the file is never extended by a hole."""
        return disk.file_size(self.fd)

    @property
    def buffer_prefix(self) -> str:
        return f"{self.header.write:016x}-"

    def reaches(self, end: int) -> bool:
        """Whether its pages up to there are allocated."""
        return end <= self._known_bytes or end <= self.size_bytes

    def try_lock(self) -> bool:
        """Become the owner, unless there is one or the file has been removed."""
        if not disk.try_flock(self.fd) or not (status := os.fstat(self.fd)).st_nlink:
            return False
        self.header, self._known_bytes = Header.read(self.fd), status.st_size
        return True

    def unlock(self) -> None:
        flock(self.fd, LOCK_UN)

    def append(self, data: bytes | memoryview) -> None:
        disk.write_at(self.fd, data, self.end)
        self.end += len(data)

    def array(self, offset: int, shape: Shape, dtype: Dtype) -> Array:
        """Staged bytes, mapped."""
        end = offset + math.prod(shape) * dtype.itemsize
        if self._mapped is None or len(self._mapped) < end:
            prefault(mapping := mmap.mmap(self.fd, 0))
            self._mapped = np.frombuffer(mapping, np.uint8)
        return np.ndarray(shape, dtype, self._mapped, offset)

    def save_header(self) -> None:
        self.header.save(self.fd)

    def announce_new_tensors(self) -> None:
        """From now on, whoever takes over looks for files and rows that this write has made."""
        if not self.header.creates:
            self.header.creates = 1
            self.save_header()
            os.fdatasync(self.fd)

    def save_intent(self, intent: Intent) -> None:
        """Make the intent durable, with all that is staged."""
        data, header = intent.encode(), self.header
        disk.write_at(self.fd, data, self.end)
        header.intent_offset, header.intent_bytes = self.end, len(data)
        header.intent_crc32 = zlib.crc32(data)
        self.save_header()
        os.fdatasync(self.fd)

    def read_intent(self) -> Intent:
        """No buffer is marked until the intent is durable, so half of one counts as none."""
        header = self.header
        if header.intent_offset + header.intent_bytes > self.size_bytes:
            return NO_INTENT
        data = os.pread(self.fd, header.intent_bytes, header.intent_offset)
        whole = data and zlib.crc32(data) == header.intent_crc32
        return Intent.decode(data) if whole else NO_INTENT

    def trim(self) -> None:
        """Give back the pages that earlier writes left warm."""
        if self.size_bytes > self.end:
            self._mapped, self._known_bytes = None, 0
            os.ftruncate(self.fd, self.end)

    def remove(self) -> None:
        self._known_bytes = 0
        os.unlink(self.path)
        os.ftruncate(self.fd, 0)  # another worker may still have it open


def random_number() -> int:
    return secrets.randbits(63) or 1


def journal_path(folder: str, number: int) -> str:
    return f"{folder}/{number:016x}"


def journal_numbers(folder: str) -> list[int]:
    return [int(name, 16) for name in os.listdir(folder) if _NAME.fullmatch(name)]

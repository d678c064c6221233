"""The last 64 bytes of a buffer file, which neighbours read too. docs/sharing.md is the contract.

    file:     buffer | zeros up to a multiple of 64 | trailer

    offset  type     field            (all little-endian)
    0       char[8]  magic            "TSIDEBUF"
    8       uint32   format           1; a program must not touch a file of another format
    12      uint32   state            PENDING | WRITING | DELETED
    16      uint64   version          0 until the first write, then one more with each
    24      uint64   removals         how often a sub-tensor of this buffer was deleted
    32      uint64   journal          while PENDING, the staging file that holds the write
    40      uint64   size_bytes       of the buffer
    48      uint64   waiter_since_ns  the turnstile: since when the longest waiter has waited,
    56      uint64   waiter_until_ns  and when that claim lapses; both by CLOCK_REALTIME

It lies within one disk sector, so a power cut leaves all of an update or none of it.
"""

import struct
from typing import NamedTuple

from core.errors import Damaged

PENDING = 1  # the service has begun a write, and will finish or undo it
WRITING = 2  # a neighbour has begun a write; seen under the lock, it never finished
DELETED = 4

TRAILER_BYTES = 64
STATUS, STATUS_AT = struct.Struct("<IQQQ"), 12
VERSION_AT = 16
TURNSTILE, TURNSTILE_AT = struct.Struct("<QQ"), 48

_MAGIC, _FORMAT = b"TSIDEBUF", 1
_TRAILER = struct.Struct("<8sIIQQQQQQ")


class Status(NamedTuple):
    state: int
    version: int
    removals: int
    journal: int


def trailer_offset(size_bytes: int) -> int:
    return size_bytes + -size_bytes % TRAILER_BYTES


def new_trailer(size_bytes: int, version: int) -> bytes:
    return _TRAILER.pack(_MAGIC, _FORMAT, 0, version, 0, 0, size_bytes, 0, 0)


def parse_trailer(data: bytes, size_bytes: int) -> Status:
    if len(data) < TRAILER_BYTES:
        raise Damaged("is too short")
    magic, file_format, state, version, removals, journal, size, _, _ = _TRAILER.unpack(data)
    if (magic, file_format, size) != (_MAGIC, _FORMAT, size_bytes):
        raise Damaged("does not end in its trailer")
    return Status(state, version, removals, journal)

"""Bytes that are read once, front to back: a file, a request's body, a member of an archive."""

import io
from typing import Protocol, Self


class Readable(Protocol):
    def readinto(self, buffer: memoryview, /) -> int | None: ...


class Stream:
    """Counts what is read. `size` is the whole length, where that is known beforehand."""

    def __init__(self, raw: Readable, size: int | None = None) -> None:
        self.raw = raw
        self.size = size
        self.position = 0
        self._ahead = b""

    @classmethod
    def of(cls, data: bytes) -> Self:
        return cls(io.BytesIO(data), len(data))

    def readinto(self, buffer: memoryview, /) -> int:
        """Fill the buffer. It stays short only at the end of the stream."""
        filled, wanted = min(len(self._ahead), len(buffer)), len(buffer)
        if filled:
            buffer[:filled], self._ahead = self._ahead[:filled], self._ahead[filled:]
        while filled < wanted and (count := self.raw.readinto(buffer[filled:])):
            filled += count
        self.position += filled
        return filled

    def read(self, count: int) -> bytes:
        buffer = memoryview(bytearray(count))
        return bytes(buffer[: self.readinto(buffer)])

    def peek(self, count: int) -> bytes:
        data = self.read(count)
        self._ahead = data + self._ahead
        self.position -= len(data)
        return data

    def skip(self, count: int) -> None:
        buffer = memoryview(bytearray(min(count, 1 << 20)))
        while count > 0 and (skipped := self.readinto(buffer[:count])):
            count -= skipped

"""The receiving end of a request. It raises rather than give less than the whole response."""

import re
from collections.abc import Iterator
from io import BufferedReader
from typing import Any

from tensorside_client.errors import CutShort, TensorsideError, foreign_answer
from tensorside_client.http.upload import PIECE_BYTES, Progress

_READ_BYTES = 1 << 20
_MOST_LINE_BYTES = 1 << 16
_MOST_HEADERS = 200

_STATUS_LINE = re.compile(rb"HTTP/1\.([01]) ([0-9]{3})\b")
_CHUNK_SIZE = re.compile(rb"([0-9a-fA-F]{1,16})[;\s]")


class Download:
    """Reads the response's head at once, which may raise OSError. The body is read on demand."""

    def __init__(
        self, incoming: "BufferedReader[Any]", url: str, progress: Progress | None
    ) -> None:
        self._incoming, self._url, self._progress = incoming, url, progress
        self.status = 100
        while self.status < 200:
            self._read_head()
        self._received = 0
        self._size = self._stated_size()
        self._left = self._size or 0  # of the body, or of its present chunk
        self._chunks_follow = self._size is None

    @property
    def leaves_connection_usable(self) -> bool:
        return self._keep_alive and not (self._left or self._chunks_follow)

    def header(self, name: str) -> str:
        """`name` is in lower case."""
        if (value := self._headers.get(name.encode())) is None:
            raise self.foreign(self.read(120))
        return value.decode("latin-1")

    def read(self, most: int = 1 << 62) -> bytes:
        """That many bytes, or the rest if it is shorter."""
        pieces = []
        try:
            while most and self._has_more():
                pieces.append(piece := self._incoming.read(min(most, self._left, _READ_BYTES)))
                most -= self._count(len(piece))
        except OSError as error:
            raise self._cut() from error
        return b"".join(pieces)

    def read_some(self, buffer: memoryview) -> int:
        """0 at the end."""
        try:
            if not self._has_more():
                return 0
            count = self._count(self._incoming.readinto(buffer[: self._left]))
        except OSError as error:
            raise self._cut() from error
        if self._progress is not None:
            self._progress(self._received, self._size)
        return count

    def fill(self, buffer: memoryview) -> None:
        """With all the rest of the body, which must fit exactly."""
        self.read_into(buffer)
        self.check_ended()

    def read_into(self, buffer: memoryview) -> None:
        while buffer and (count := self.read_some(buffer[:PIECE_BYTES])):
            buffer = buffer[count:]
        if buffer:
            raise self.foreign(b"a body that is too short for its shape")

    def check_ended(self) -> None:
        if self.read(1):
            raise self.foreign(b"a body that is too long for its shape")

    def lines(self) -> Iterator[bytes]:
        """Each whole line as soon as it has arrived, without its end."""
        line = b""
        try:
            while self._has_more():
                piece = self._incoming.readline(self._left)
                self._count(len(piece))
                line += piece
                if line.endswith(b"\n"):
                    yield line.rstrip(b"\r\n")
                    line = b""
        except OSError as error:
            raise self._cut() from error

    def foreign(self, sample: bytes) -> TensorsideError:
        return foreign_answer(self.status, sample, self._url)

    def _read_head(self) -> None:
        line = self._incoming.readline(_MOST_LINE_BYTES)
        if not line:
            raise ConnectionError("the connection was closed")
        if not (start := _STATUS_LINE.match(line)):
            raise foreign_answer(None, line, self._url)
        self.status, self._headers = int(start[2]), self._read_fields()
        closes = b"close" in self._headers.get(b"connection", b"").lower()
        self._keep_alive = start[1] == b"1" and not closes

    def _read_fields(self) -> dict[bytes, bytes]:
        fields: dict[bytes, bytes] = {}
        for _ in range(_MOST_HEADERS):
            line = self._incoming.readline(_MOST_LINE_BYTES)
            if line in (b"\r\n", b"\n"):
                return fields
            if not line:
                raise ConnectionError("the connection was closed")
            name, _, value = line.partition(b":")
            fields[name.lower()] = value.strip()
        raise self.foreign(b"too many headers")

    def _stated_size(self) -> int | None:
        """None for a body that comes in chunks."""
        if self.status in (204, 304):
            return 0
        if self._headers.get(b"transfer-encoding", b"").lower() == b"chunked":
            return None
        length = self._headers.get(b"content-length", b"")
        if not length.isdigit() or len(length) > 19:  # its end could not be told from a cut
            raise self.foreign(b"a body of no stated length")
        return int(length)

    def _has_more(self) -> bool:
        if not self._left and self._chunks_follow:
            self._start_chunk()
        return self._left > 0

    def _start_chunk(self) -> None:
        if self._received:
            self._incoming.readline(2)  # the line end after the chunk before
        if not (size := _CHUNK_SIZE.match(self._incoming.readline(_MOST_LINE_BYTES))):
            raise ConnectionError("a chunk has no size")
        self._left = int(size[1], 16)
        if not self._left:
            self._read_fields()
            self._chunks_follow = False

    def _count(self, count: int) -> int:
        if not count:
            raise ConnectionError("the connection was closed")
        self._left -= count
        self._received += count
        return count

    def _cut(self) -> CutShort:
        total = "" if self._size is None else f" of {self._size}"
        return CutShort(
            f"the answer from {self._url} ended after {self._received}{total} bytes: the tensor "
            "was rewritten during a slow download, or the connection broke; read it again"
        )

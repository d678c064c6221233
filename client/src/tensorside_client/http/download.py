"""The receiving end of a request. It raises rather than give less than the whole answer."""

import re

from tensorside_client.errors import CutShort, TensorsideError, foreign_answer
from tensorside_client.http.connection import Connection
from tensorside_client.http.upload import PIECE_BYTES, Progress

_STATUS_LINE = re.compile(rb"HTTP/1\.([01]) ([0-9]{3})\b")
_CHUNK_LINE = re.compile(rb"([0-9A-Fa-f]{1,15})(?:;.*)?\r\n")
_LINE_BYTES, _MOST_HEADERS = 1 << 16, 200
_READ_BYTES = 1 << 20


class Download:
    def __init__(self, connection: Connection, progress: Progress | None) -> None:
        self._reader, self._url = connection.reader, connection.address.url
        self._progress, self._received = progress, 0
        self.status = 100
        while self.status < 200:
            self._read_head()
        headers = self._headers
        self._chunked = headers.get(b"transfer-encoding", b"").lower() == b"chunked"
        length = b"0" if self.status == 204 else headers.get(b"content-length", b"")
        if not (self._chunked or length.isdigit()):  # its end could not be told from a cut
            raise self.foreign(b"a body of no stated length")
        self._size = None if self._chunked else int(length)
        self._left = self._size or 0  # of the body, or of its present chunk

    @property
    def leaves_connection_usable(self) -> bool:
        return self._keep_alive and not (self._left or self._chunked)

    def header(self, name: str) -> str:
        if (value := self._headers.get(name.encode())) is None:
            raise self.foreign(self.read(120))
        return value.decode("latin1")

    def read(self, most: int = 1 << 62) -> bytes:
        """That many bytes, or the rest if it is shorter."""
        pieces = []
        try:
            while most and self._has_more():
                pieces.append(piece := self._reader.read(min(most, self._left, _READ_BYTES)))
                most -= self._count(len(piece))
        except OSError as error:
            raise self._cut() from error
        return b"".join(pieces)

    def read_some(self, buffer: memoryview) -> int:
        """0 at the end."""
        try:
            count = self._reader.readinto(buffer[: self._left]) if self._has_more() else None
        except OSError as error:
            raise self._cut() from error
        if count is None:
            return 0
        self._count(count)
        if self._progress is not None:
            self._progress(self._received, self._size)
        return count

    def fill(self, buffer: memoryview) -> None:
        """With all the rest of the body, which must fit exactly."""
        while buffer and (count := self.read_some(buffer[:PIECE_BYTES])):
            buffer = buffer[count:]
        if buffer or self.read(1):
            raise self.foreign(b"a body that does not match its shape")

    def foreign(self, sample: bytes) -> TensorsideError:
        return foreign_answer(self.status, sample, self._url)

    def _read_head(self) -> None:
        readline = self._reader.readline
        if not (line := readline(_LINE_BYTES)):
            raise ConnectionError("the connection was closed")
        if (match := _STATUS_LINE.match(line)) is None:
            raise foreign_answer(None, line, self._url)
        self.status = int(match[2])
        self._headers: dict[bytes, bytes] = {}
        for _ in range(_MOST_HEADERS):
            if (line := readline(_LINE_BYTES)) == b"\r\n":
                closes = b"close" in self._headers.get(b"connection", b"").lower()
                self._keep_alive = match[1] == b"1" and not closes
                return
            name, _, value = line.partition(b":")
            self._headers[name.lower()] = value.strip()
        raise ConnectionError("the answer's headers did not end")

    def _has_more(self) -> bool:
        if self._chunked and not self._left:
            readline = self._reader.readline
            ended = not self._received or readline(2) == b"\r\n"
            if not ended or (match := _CHUNK_LINE.fullmatch(readline(_LINE_BYTES))) is None:
                raise self._cut()
            self._left = int(match[1], 16)
            if not self._left:
                self._chunked = False
                self._keep_alive &= readline(_LINE_BYTES) == b"\r\n"  # or trailers follow
        return self._left > 0

    def _count(self, count: int) -> int:
        if not count:
            raise self._cut()
        self._left -= count
        self._received += count
        return count

    def _cut(self) -> CutShort:
        total = "" if self._size is None else f" of {self._size}"
        return CutShort(
            f"the answer from {self._url} ended after {self._received}{total} bytes: the tensor "
            "was rewritten during a slow download, or the connection broke; read it again"
        )

"""The receiving end of a request. It raises rather than give less than the whole answer."""

from http.client import HTTPException, HTTPResponse

from tensorside_client.errors import CutShort, TensorsideError, foreign_answer
from tensorside_client.http.upload import PIECE_BYTES, Progress

_READ_BYTES = 1 << 20


class Download:
    def __init__(self, response: HTTPResponse, url: str, progress: Progress | None) -> None:
        self._response, self._url, self._progress = response, url, progress
        self.status, self._size, self._received = response.status, response.length, 0
        if self._size is None and not response.chunked:  # its end could not be told from a cut
            raise self.foreign(b"a body of no stated length")

    def header(self, name: str) -> str:
        if (value := self._response.getheader(name)) is None:
            raise self.foreign(self.read(120))
        return value

    def read(self, most: int = 1 << 62) -> bytes:
        """That many bytes, or the rest if it is shorter."""
        pieces = []
        try:
            while most and not self._response.isclosed():
                pieces.append(piece := self._response.read(min(most, _READ_BYTES)))
                most -= self._count(len(piece))
        except (OSError, HTTPException) as error:
            raise self._cut() from error
        return b"".join(pieces)

    def read_some(self, buffer: memoryview) -> int:
        """0 at the end."""
        try:
            count = self._count(self._response.readinto(buffer))
        except (OSError, HTTPException) as error:
            raise self._cut() from error
        if count and self._progress is not None:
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

    def _count(self, count: int) -> int:
        if not count and self._response.length:  # http.client takes a short body for a whole one
            raise self._cut()
        self._received += count
        return count

    def _cut(self) -> CutShort:
        total = "" if self._size is None else f" of {self._size}"
        return CutShort(
            f"the answer from {self._url} ended after {self._received}{total} bytes: the tensor "
            "was rewritten during a slow download, or the connection broke; read it again"
        )

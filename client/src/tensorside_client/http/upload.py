"""The sending end of a request."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from tensorside_client.http.connection import Connection

Progress = Callable[[int, int | None], None]  # the bytes so far, and their total if it is known

PIECE_BYTES = 8 << 20  # between two reports of progress
_JOINED_BYTES = 64 << 10  # less than this is cheaper to copy than to send by itself


class Sink(Protocol):
    def write(self, data: bytes | memoryview, /) -> int: ...


class Body(NamedTuple):
    """What a request sends. Without a size it goes in chunks."""

    size: int | None
    write_to: Callable[[Sink], object]


def send_request(
    connection: Connection, head: str, body: Body | None, progress: Progress | None
) -> bool:
    """`head` lacks the body's length and the empty line. Says whether all of it went."""
    size = 0 if body is None else body.size
    if size is None:
        head += "Transfer-Encoding: chunked\r\n"
    elif not head.startswith("GET "):
        head += f"Content-Length: {size}\r\n"
    upload = _Upload(connection, f"{head}\r\n".encode(), size, progress)
    try:
        if body is not None:
            body.write_to(upload)
        upload.finish()
    except _Stopped:
        return False
    return True


class _Stopped(Exception):
    """The server has refused the upload, or gone: sending more is of no use."""


class _Upload:
    """A file to write the body to. A small request leaves in one packet, with its head."""

    def __init__(
        self, connection: Connection, head: bytes, size: int | None, progress: Progress | None
    ) -> None:
        self._connection, self._size, self._progress = connection, size, progress
        self._held, self._sent = bytearray(head), 0

    def write(self, data: bytes | memoryview, /) -> int:
        view = memoryview(data)
        for start in range(0, len(view), PIECE_BYTES):
            piece = view[start : start + PIECE_BYTES]
            if self._size is None:
                self._held += b"%x\r\n" % len(piece)
            if len(self._held) + len(piece) < _JOINED_BYTES:
                self._held += piece
            else:
                self._send_held()
                self._send(piece)
            if self._size is None:
                self._held += b"\r\n"
            self._sent += len(piece)
            if self._progress is not None:
                self._progress(self._sent, self._size)
        return len(view)

    def finish(self) -> None:
        if self._size is None:
            self._held += b"0\r\n\r\n"
        self._send_held()

    def _send_held(self) -> None:
        if self._held:
            self._send(self._held)
            self._held = bytearray()

    def _send(self, data: bytearray | memoryview) -> None:
        connection = self._connection
        # Under TLS a readable socket means nothing, and the refusal is read at the end.
        if self._sent > _JOINED_BYTES and not connection.address.tls and connection.is_readable():
            raise _Stopped
        try:
            connection.socket.sendall(data)
        except TimeoutError:
            raise
        except OSError as error:
            raise _Stopped from error

"""Requests over kept connections, by TCP, TLS or the Unix socket.

It is built on http.client, which can send from a file and receive into an array with no copy.
"""

import json
import os
import select
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import urlsplit

from tensorside_client.errors import CutShort, Unreachable, foreign_answer, from_problem

Progress = Callable[[int, int | None], None]  # the bytes so far, and their total if it is known

PIECE_BYTES = 8 << 20  # between two reports of progress
_IDLE_SECONDS = 4  # a server may close after 5, just as a request sets out
_MOST_PROBLEM_BYTES = 1 << 16


class Body(NamedTuple):
    """What a request sends. Without a size it goes in chunks."""

    size: int | None
    write_to: Callable[["Upload"], object]


class _Answered(Exception):
    """The server has refused the upload, or gone: sending more is of no use."""


class Upload:
    """The sending end of a request, as a file to write to."""

    def __init__(self, sock: socket.socket, size: int | None, progress: Progress | None) -> None:
        self._socket, self._size, self._progress, self._sent = sock, size, progress, 0

    def write(self, data: bytes | memoryview, /) -> int:
        view = memoryview(data)
        for start in range(0, len(view), PIECE_BYTES):
            piece = view[start : start + PIECE_BYTES]
            if self._size is None:
                self._send(b"".join([b"%x\r\n" % len(piece), piece, b"\r\n"]))
            else:
                self._send(piece)
            self._count(len(piece))
        return len(view)

    def send_file(self, file: BinaryIO, size: int) -> None:
        for start in range(0, size, PIECE_BYTES):
            count = min(PIECE_BYTES, size - start)
            try:
                sent = self._socket.sendfile(file, start, count)
            except (ConnectionError, TimeoutError) as error:
                raise _Answered from error
            if sent < count:
                raise OSError(f"{file.name} became shorter while it was being sent")
            self._count(count)

    def flush(self) -> None:
        """Nothing is held back."""

    def finish(self) -> None:
        if self._size is None:
            self._send(b"0\r\n\r\n")

    def _send(self, data: bytes | memoryview) -> None:
        try:
            self._socket.sendall(data)
        except OSError as error:
            raise _Answered from error

    def _count(self, count: int) -> None:
        self._sent += count
        if self._progress is not None:
            self._progress(self._sent, self._size)
        plain = type(self._socket) is socket.socket  # TLS has records of its own to read
        if plain and self._sent != self._size and _is_readable(self._socket):
            raise _Answered


class Download:
    """The receiving end of a request. It raises rather than give less than was promised."""

    def __init__(self, response: HTTPResponse, url: str, progress: Progress | None) -> None:
        self._response, self._url, self._progress = response, url, progress
        self._size, self._received = response.length, 0

    def header(self, name: str) -> str:
        if (value := self._response.getheader(name)) is None:
            raise foreign_answer(self._response.status, self.read(120), self._url)
        return value

    def read(self, most: int | None = None) -> bytes:
        try:
            return self._response.read(most)
        except (OSError, HTTPException) as error:
            raise self._cut() from error

    def read_some(self, buffer: memoryview) -> int:
        """0 at the end."""
        try:
            count = self._response.readinto(buffer)
        except (OSError, HTTPException) as error:
            raise self._cut() from error
        self._received += count
        if not count and self._size not in (None, self._received):
            raise self._cut()
        if self._progress is not None:
            self._progress(self._received, self._size)
        return count

    def fill(self, buffer: memoryview) -> None:
        while buffer:
            if not (count := self.read_some(buffer[:PIECE_BYTES])):
                raise self._cut()
            buffer = buffer[count:]
        if self.read(1):
            raise foreign_answer(self._response.status, b"more than its shape holds", self._url)

    def _cut(self) -> CutShort:
        total = "" if self._size is None else f" of {self._size}"
        return CutShort(
            f"the answer from {self._url} ended after {self._received}{total} bytes: the tensor "
            "was rewritten during a slow download, or the connection broke; read it again"
        )


class Transport:
    """Safe across threads and forks: each request has a connection to itself."""

    def __init__(self, url: str, token: str | None, timeout: float | None) -> None:
        self._idle: list[tuple[HTTPConnection, int, float]] = []  # with a process and a time
        self.url, self._timeout = url, timeout
        self._address = address = urlsplit(url)
        on_host = address.scheme in ("http", "https") and address.hostname
        on_socket = address.scheme == "unix" and address.path and not address.netloc
        if not (on_host or on_socket) or address.query or address.fragment or address.username:
            raise ValueError(
                "a service's URL is http://HOST:PORT, https://HOST:PORT or unix:///PATH, with no "
                "user, ? or #; a token is given apart from it"
            )
        self._port = address.port or (443 if address.scheme == "https" else 80)
        self._root = address.path.rstrip("/") if on_host else ""
        self._token = (token or "").strip()
        if not self._token.isprintable():
            raise ValueError("the token has a character that cannot be printed")

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop()[0].close()

    __del__ = close

    def json(
        self, method: str, target: str, body: Body | None = None, progress: Progress | None = None
    ) -> Any:
        with self.request(method, target, body, sending=progress) as download:
            text = download.read()
        try:
            return json.loads(text.decode()) if text or method != "DELETE" else None
        except ValueError:
            raise foreign_answer(200, text, self.url) from None

    @contextmanager
    def request(
        self,
        method: str,
        target: str,
        body: Body | None = None,
        *,
        sending: Progress | None = None,
        receiving: Progress | None = None,
    ) -> Iterator[Download]:
        """Never sent twice: nobody can tell whether a write whose answer was lost has happened."""
        connection, response, reusable = self._connection(), None, False
        try:
            sent_all = self._send(connection, method, target, body, sending)
            try:
                response = connection.getresponse()
            except (OSError, HTTPException) as error:
                raise self._no_answer(error) from error
            download = Download(response, self.url, receiving)
            if response.status >= 300:
                problem = download.read(_MOST_PROBLEM_BYTES)
                reusable = sent_all and response.isclosed()
                raise from_problem(response.status, problem, self.url)
            yield download
            reusable = sent_all and response.isclosed()
        finally:
            if response is not None:
                response.close()
            if reusable and connection.sock is not None:
                self._idle.append((connection, os.getpid(), time.monotonic()))
            else:
                connection.close()

    def _send(
        self,
        connection: HTTPConnection,
        method: str,
        target: str,
        body: Body | None,
        progress: Progress | None,
    ) -> bool:
        """Says whether all of it went."""
        connection.putrequest(method, self._root + target)
        if self._token:
            connection.putheader("Authorization", b"Bearer " + self._token.encode())
        if body is not None and body.size is None:
            connection.putheader("Transfer-Encoding", "chunked")
        elif method != "GET":
            connection.putheader("Content-Length", str(body.size if body else 0))
        try:
            connection.endheaders()
        except OSError as error:
            raise self._no_answer(error) from error
        try:
            if body is not None:
                body.write_to(upload := Upload(connection.sock, body.size, progress))
                upload.finish()
        except _Answered as stop:
            if isinstance(stop.__cause__, TimeoutError):
                raise self._no_answer(stop.__cause__) from stop.__cause__
            return False
        return True

    def _connection(self) -> HTTPConnection:
        with suppress(IndexError):
            while True:
                connection, process, since = self._idle.pop()
                fresh = process == os.getpid() and time.monotonic() - since < _IDLE_SECONDS
                if fresh and not _is_readable(connection.sock):
                    return connection
                connection.close()
        address = self._address
        kind = _KINDS[address.scheme]
        connection = kind(address.hostname or "localhost", self._port, timeout=self._timeout)
        if isinstance(connection, _Unix):
            connection.path = address.path
        try:
            connection.connect()
        except OSError as error:
            connection.close()
            raise Unreachable(
                f"no service can be reached at {self.url} ({error.strerror or error}); "
                "start one with `tensorside serve`, or check the URL"
            ) from None
        return connection

    def _no_answer(self, error: Exception) -> CutShort:
        silent = isinstance(error, TimeoutError)
        why = f"silent for {self._timeout} s" if silent else f"{type(error).__name__}: {error}"
        return CutShort(
            f"{self.url} gave no answer ({why}); a write has happened wholly or not at all, "
            "which the tensor's version tells"
        )


class _Unix(HTTPConnection):
    path: str

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(self.path)


_KINDS: dict[str, type[HTTPConnection]] = {
    "http": HTTPConnection,
    "https": HTTPSConnection,
    "unix": _Unix,
}


def _is_readable(sock: socket.socket) -> bool:
    poll = select.poll()
    poll.register(sock, select.POLLIN)
    return bool(poll.poll(0))

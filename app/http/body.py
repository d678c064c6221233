"""A request's body: received on the event loop, and read as a stream by a thread."""

import asyncio
import select
import socket
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from starlette.types import Receive, Scope

from app.server.shortcuts import body_pieces, connection_of
from core.errors import BadFile

_BATCH_BYTES = 2 << 20  # for each time that the reading thread wakes
_BATCH_SECONDS = 0.002


class Chunks:
    """Bytes that have arrived, read without joining them first."""

    def __init__(self, chunks: Iterable[bytes | memoryview] = ()) -> None:
        self.waiting = deque(chunks)

    def readinto(self, buffer: memoryview, /) -> int:
        while self.waiting:
            if chunk := memoryview(self.waiting.popleft()):
                count = min(len(chunk), len(buffer))
                buffer[:count] = chunk[:count]
                if count < len(chunk):
                    self.waiting.appendleft(chunk[count:])
                return count
        return 0


class Body:
    def __init__(self, scope: Scope, receive: Receive, stall_seconds: float) -> None:
        self._scope, self._receive, self._stall_seconds = scope, receive, stall_seconds
        headers = dict(scope["headers"])
        self.content_type: bytes = headers.get(b"content-type", b"")
        chunked = b"transfer-encoding" in headers
        self.size = None if chunked else int(headers.get(b"content-length", 0))
        self.received = 0
        self.ended = self.size == 0
        self._lost = False
        self._chunks = Chunks()
        self._socket: socket.socket | None = None
        self._loop = asyncio.get_running_loop()

    async def chunks(self, at_least: int) -> list[bytes]:
        """That many bytes or more, unless the body ends first."""
        chunks, wanted = [], self.received + at_least
        while not self.ended and self.received < wanted:
            try:
                async with asyncio.timeout(self._stall_seconds):
                    message = await self._receive()
            except TimeoutError:
                raise self._lose(stalled=True) from None
            if message["type"] != "http.request":
                raise self._lose(stalled=False)
            chunks += (pieces := body_pieces(self._scope, message))
            self.received += sum(map(len, pieces))
            self.ended = not message.get("more_body") or self.received == self.size
        return chunks

    async def drain(self) -> None:
        """Most clients read no answer until they have sent everything."""
        with suppress(BadFile):
            while not (self.ended or self._lost):
                await self.chunks(1)

    @contextmanager
    def lent_to_thread(self, arrived: list[bytes]) -> Iterator[None]:
        """Inside this, one thread may call `readinto`. `arrived` was received just now."""
        self._chunks = Chunks(arrived)
        connection = connection_of(self._scope)
        if connection is not None and self.size is not None and not self.ended:
            self._socket = connection.lend_socket()
        try:
            yield
        except asyncio.CancelledError:
            self._lost = True
            if self._socket is not None:
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)  # wakes the thread
            raise
        finally:
            if connection is not None and self._socket is not None and not self._lost:
                self._socket.close()
                connection.take_socket_back(self.ended)

    def readinto(self, buffer: memoryview, /) -> int:
        if (count := self._chunks.readinto(buffer)) or self.ended:
            return count
        if self._socket is not None and self.size is not None:
            return self._read_socket(self._socket, buffer[: self.size - self.received])
        batch = asyncio.run_coroutine_threadsafe(self.chunks(_BATCH_BYTES), self._loop)
        self._chunks = Chunks(batch.result())
        return self._chunks.readinto(buffer)

    def _read_socket(self, sock: socket.socket, buffer: memoryview) -> int:
        while True:
            try:
                count = sock.recv_into(buffer)
            except BlockingIOError:
                if self._await_batch(sock) or _readable(sock, self._stall_seconds):
                    continue
                count = None
            except OSError:
                count = 0
            if not count:
                sock.close()
                raise self._lose(stalled=count is None)
            self.received += count
            self.ended = self.received == self.size
            return count

    def _await_batch(self, sock: socket.socket) -> bool:
        """Waking for each segment costs a fast sender a third of its time."""
        wanted = min((self.size or 0) - self.received, _BATCH_BYTES)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, wanted)
        try:
            return _readable(sock, _BATCH_SECONDS)
        finally:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)

    def _lose(self, stalled: bool) -> BadFile:
        self._lost = True
        what = f"stood still for {self._stall_seconds:g} s" if stalled else "was broken off"
        total = "" if self.size is None else f" of {self.size}"
        return BadFile(f"the upload {what} after {self.received}{total} bytes; send it again")


def _readable(sock: socket.socket, seconds: float) -> bool:
    waiting = select.poll()
    waiting.register(sock, select.POLLIN)
    return bool(waiting.poll(seconds * 1000))

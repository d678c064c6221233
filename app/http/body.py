"""A request's body: received on the event loop, and read as a stream by a thread."""

import asyncio
import select
import socket
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from starlette.requests import ClientDisconnect, Request

from app.http.exchange import Exchange
from core.errors import BadFile

_BATCH_BYTES = 2 << 20  # for each time that the reading thread wakes
_BATCH_SECONDS = 0.002
_SMALL_READ_BYTES, _READ_AHEAD_BYTES = 16 << 10, 64 << 10  # an archive's small members share a read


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
    def __init__(self, request: Request, exchange: Exchange) -> None:
        self._request, self._exchange = request, exchange
        self._stall_seconds = exchange.service.limits.stall_seconds
        self.size = exchange.body_bytes
        self._received, self._ended = 0, self.size == 0
        self._pieces = request.stream()  # it repeats a body that a dependency has read
        self._chunks = Chunks()
        self._socket: socket.socket | None = None
        self._loop = asyncio.get_running_loop()

    async def chunks(self, at_least: int) -> list[bytes]:
        """That many bytes or more, unless the body ends first."""
        chunks, wanted = [], self._received + at_least
        while not self._ended and self._received < wanted:
            try:
                async with asyncio.timeout(self._stall_seconds):
                    piece = await anext(self._pieces)
            except TimeoutError:
                raise self._lose(stalled=True) from None
            except ClientDisconnect:
                raise self._lose(stalled=False) from None
            chunks.append(piece)
            self._received += len(piece)
            self._ended = not piece or self._received == self.size
        if self._ended:
            self.size = self._received
            await self._pieces.aclose()
        return chunks

    @contextmanager
    def lent_to_thread(self, arrived: list[bytes]) -> Iterator[None]:
        """Inside this, one thread may call `readinto`. `arrived` was received just now."""
        self._chunks = Chunks(arrived)
        connection = self._exchange.connection
        if connection is not None and self.size is not None and not self._ended:
            self._socket = connection.lend_socket(self._request.scope)
        try:
            yield
        except asyncio.CancelledError:
            self._exchange.abandoned = True
            if self._socket is not None:
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)  # wakes the thread
            raise
        finally:
            if connection is not None and self._socket is not None and not self._exchange.abandoned:
                self._socket.close()
                connection.take_socket_back(self._ended)

    def readinto(self, buffer: memoryview, /) -> int:
        if (count := self._chunks.readinto(buffer)) or self._ended:
            return count
        if self._socket is not None and self.size is not None:
            left = self.size - self._received
            if len(buffer) >= min(left, _SMALL_READ_BYTES):
                return self._read_socket(self._socket, buffer[:left])
            ahead = memoryview(bytearray(min(left, _READ_AHEAD_BYTES)))
            self._chunks = Chunks([ahead[: self._read_socket(self._socket, ahead)]])
            return self._chunks.readinto(buffer)
        batch = asyncio.run_coroutine_threadsafe(self._next_batch(), self._loop)
        self._chunks = Chunks(batch.result())
        return self._chunks.readinto(buffer)

    async def _next_batch(self) -> list[bytes]:
        chunks = await self.chunks(_BATCH_BYTES)
        self._exchange.watch()
        return chunks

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
            self._received += count
            self._ended = self._received == self.size
            self._exchange.count_received(count)
            return count

    def _await_batch(self, sock: socket.socket) -> bool:
        """Waking for each segment costs a fast sender a third of its time."""
        wanted = min((self.size or 0) - self._received, _BATCH_BYTES)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, wanted)
        try:
            return _readable(sock, _BATCH_SECONDS)
        finally:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)

    def _lose(self, stalled: bool) -> BadFile:
        self._exchange.abandoned = True
        what = f"stood still for {self._stall_seconds:g} s" if stalled else "was broken off"
        total = "" if self.size is None else f" of {self.size}"
        return BadFile(f"the upload {what} after {self._received}{total} bytes; send it again")


def _readable(sock: socket.socket, seconds: float) -> bool:
    waiting = select.poll()
    waiting.register(sock, select.POLLIN)
    return bool(waiting.poll(seconds * 1000))

"""Sending an array: a small one at once, a large one block by block, and never a mixed one."""

import asyncio
import logging
from contextlib import ExitStack
from functools import partial

from starlette.types import Receive, Scope, Send

from app.http.responses import BINARY, Answer, Headers, version_header
from app.server.shortcuts import body_pieces, connection_of
from app.service import Service
from core.blocks import Block, blocks, contiguous
from core.dtypes import NAMES, as_bytes
from core.errors import TensorError
from core.formats.npy import npy_header
from core.reader import Reader
from core.storage.buffers.open_tensors import Lock
from core.storage.buffers.waiting import is_quick

_PLAIN_BLOCK_BYTES = 1 << 20
_GATHERED_BLOCK_BYTES = 8 << 20  # each costs two thread switches, and a transposition needs rows

logger = logging.getLogger("tensorside")


def array_answer(
    service: Service, reader: Reader, version: int, npy: bool, keep: ExitStack, lock: Lock | None
) -> Answer:
    """`keep` holds what the reader's memory needs; a download takes that over."""
    head = npy_header(reader.dtype, reader.shape) if npy else b""
    headers = [
        *BINARY,
        version_header(version),
        (b"tensor-dtype", NAMES[reader.dtype].encode()),
        (b"tensor-shape", ",".join(map(str, reader.shape)).encode()),
    ]
    if is_quick(reader.info):
        return Answer(b"".join([head, as_bytes(reader.array())]), headers)
    return Download(service, reader, head, headers, keep.pop_all(), lock)


class Download(Answer):
    """Keeps the lock for a few seconds. After that it takes it for each block, and is cut short
    if the version has changed: the client sees fewer bytes than Content-Length promised.

    The transport keeps what it is given until the client takes it, so it only ever gets copies.
    """

    def __init__(
        self,
        service: Service,
        reader: Reader,
        head: bytes,
        headers: Headers,
        keep: ExitStack,
        lock: Lock | None,
    ) -> None:
        self._service, self._reader, self._keep, self._lock = service, reader, keep, lock
        self.body, self.status_code, self.length = head, 200, 0
        total = len(head) + reader.info.count * reader.dtype.itemsize
        self.raw_headers = [*headers, (b"content-length", b"%d" % total)]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        loop = asyncio.get_running_loop()
        self._release_at = loop.time() + self._service.limits.download_lock_seconds
        self._send, self._connection = send, connection_of(scope)
        client_gone = loop.create_task(_disconnection(scope, receive))
        try:
            await self._pass_on(
                {"type": "http.response.start", "status": 200, "headers": self.raw_headers}
            )
            await self._send_copy(bytes(self.body))
            if scope["method"] != "HEAD":
                await self._send_blocks(client_gone)
            await self._pass_on({"type": "http.response.body"})
        except (TensorError, TimeoutError) as error:
            reason = str(error) or "the client stopped reading"
            logger.warning("a download of %r was cut short: %s", self._reader.info.name, reason)
            if self._connection is not None:
                self._connection.cut()
        finally:
            client_gone.cancel()
            self._keep.close()

    async def _send_blocks(self, client_gone: asyncio.Task[None]) -> None:
        reader = self._reader
        plain = reader.info.contiguous and reader.dtype == reader.info.dtype
        most_bytes = _PLAIN_BLOCK_BYTES if plain else _GATHERED_BLOCK_BYTES
        for block in blocks(reader.shape, most_bytes // reader.dtype.itemsize):
            if client_gone.done():
                return
            with ExitStack() as relocked:
                if self._lock is not None and not self._lock.held:
                    again = partial(self._service.store.read_again, self._lock)
                    relocked.enter_context(await self._service.soon(again))
                piece = (
                    self._plain(block)
                    if plain
                    else await self._service.in_thread(self._gathered, block)
                )
            await self._send_copy(piece)
            await asyncio.sleep(0)  # the transport makes us wait only when it is full

    def _plain(self, block: Block) -> bytes:
        """Send what the socket takes now straight from the buffer, and copy the rest."""
        data = as_bytes(self._reader.block(block))
        sent = self._connection.send_now(data) if self._connection else 0
        self.length += sent
        return bytes(data[sent:])

    def _gathered(self, block: Block) -> bytes | memoryview:
        values = self._reader.block(block)
        dense = contiguous(values)
        return as_bytes(dense if dense.flags.owndata else dense.copy())

    async def _send_copy(self, piece: bytes | memoryview) -> None:
        if piece:
            await self._pass_on({"type": "http.response.body", "body": piece, "more_body": True})
            self.length += len(piece)
        # An empty piece waits until the transport has room, so that the next block needs no copy.
        await self._pass_on({"type": "http.response.body", "more_body": True})

    async def _pass_on(self, message: dict[str, object]) -> None:
        """While we wait for the client nothing reads the buffer, so the lock may be let go."""
        loop, timer = asyncio.get_running_loop(), None
        if self._lock is not None and self._lock.held:
            timer = loop.call_at(self._release_at, self._lock.release)
            if loop.time() >= self._release_at:
                self._lock.release()
        try:
            async with asyncio.timeout(self._service.limits.stall_seconds):
                await self._send(message)
        finally:
            if timer is not None:
                timer.cancel()


async def _disconnection(scope: Scope, receive: Receive) -> None:
    while (message := await receive())["type"] != "http.disconnect":
        body_pieces(scope, message)  # a body that nobody asked for must not pile up

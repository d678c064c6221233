"""Sending an array: a small one at once, a large one block by block, and never a mixed one."""

import asyncio
import os
import threading
from contextlib import ExitStack
from functools import partial

from starlette.types import Receive, Scope, Send

from app.http.responses import (
    BINARY,
    SENT_AT_ONCE_BYTES,
    Headers,
    Response,
    attachment,
    stamp_headers,
)
from app.http.sending import Sender, sending
from core.blocks import Block, blocks, contiguous
from core.dtypes import NAMES, Array, Dtype, as_bytes
from core.formats.npy import npy_header
from core.memory import reserve_memory
from core.reader import Reader
from core.storage.buffers.open_tensors import Lock
from core.storage.buffers.waiting import is_quick
from core.storage.entry import Stamp
from core.tensor import Shape

_PLAIN_BLOCK_BYTES = 1 << 20
_GATHERED_BLOCK_BYTES = 8 << 20  # each costs two thread switches, and a transposition needs rows

# More copies at once than cores go no faster, and take the event loop's turn from point reads.
_cores = threading.Semaphore(os.process_cpu_count() or 1)


def array_response(
    reader: Reader, stamp: Stamp, keep: ExitStack, *, npy: bool, lock: Lock | None = None
) -> Response:
    """`keep` holds what the reader's memory needs, such as `lock`; a download takes that over."""
    nbytes = reader.info.count * reader.dtype.itemsize
    if is_quick(reader.info):
        reserve_memory(nbytes)
        return small_array_response(reader.array(), reader.info.name, stamp, npy=npy)
    reserve_memory(2 * min(nbytes, _block_bytes(reader)))  # one is made while another is sent
    head = npy_header(reader.dtype, reader.shape) if npy else b""
    headers = _headers(reader.dtype, reader.shape, reader.info.name, stamp, npy)
    return Download(reader, head, headers, keep.pop_all(), lock)


def small_array_response(values: Array, name: str, stamp: Stamp, *, npy: bool) -> Response:
    """`values` is in C order. It is copied, unless it has memory of its own and needs no header."""
    data, headers = as_bytes(values), _headers(values.dtype, values.shape, name, stamp, npy)
    if values.flags.owndata and not npy and len(data) > SENT_AT_ONCE_BYTES:
        return Response(data, headers)
    head = npy_header(values.dtype, values.shape) if npy else b""
    return Response(b"".join([head, data]), headers)


def _headers(dtype: Dtype, shape: Shape, name: str, stamp: Stamp, npy: bool) -> Headers:
    return [
        *BINARY,
        attachment(name + (".npy" if npy else ".raw")),
        *stamp_headers(stamp),
        (b"tensor-dtype", NAMES[dtype].encode()),
        (b"tensor-shape", ",".join(map(str, shape)).encode()),
    ]


class Download(Response):
    """Keeps the lock for a few seconds. After that it takes it for each block, and is cut short
    if the version has changed: the client sees fewer bytes than Content-Length promised.

    The transport keeps what it is given until the client takes it, so it only ever gets copies.
    """

    def __init__(
        self, reader: Reader, head: bytes, headers: Headers, keep: ExitStack, lock: Lock | None
    ) -> None:
        self._reader, self._keep, self._lock = reader, keep, lock
        self.body, self.status_code = head, 200
        total = len(head) + reader.info.count * reader.dtype.itemsize
        self.raw_headers = [*headers, (b"content-length", b"%d" % total)]

    def discard(self) -> None:
        """In place of sending it."""
        self._keep.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with sending(self, scope, send) as sender:
            with self._keep:
                lock_seconds = sender.exchange.service.limits.download_lock_seconds
                self._release_at = asyncio.get_running_loop().time() + lock_seconds
                await self._send(sender, self.body)
                if sender.wants_body:
                    await self._send_blocks(sender)

    async def _send_blocks(self, sender: Sender) -> None:
        reader, service = self._reader, sender.exchange.service
        for block in blocks(reader.shape, _block_bytes(reader) // reader.dtype.itemsize):
            sender.check_client()
            with ExitStack() as relocked:
                if self._lock is not None and not self._lock.held:
                    again = partial(service.store.read_again, self._lock)
                    relocked.enter_context(await service.inline_or_in_thread(again))
                piece: bytes | memoryview
                if _is_plain(reader):
                    piece = sender.send_now(as_bytes(reader.block(block)))
                else:
                    piece = await service.in_thread(self._gathered, block)
            await self._send(sender, piece)
            await asyncio.sleep(0)  # the transport makes us wait only when it is full

    def _gathered(self, block: Block) -> memoryview:
        with _cores:
            dense = contiguous(self._reader.block(block))
            return as_bytes(dense if dense.flags.owndata else dense.copy())

    async def _send(self, sender: Sender, piece: bytes | memoryview) -> None:
        """While we wait for the client nothing reads the buffer, so the lock may be let go."""
        loop, timer = asyncio.get_running_loop(), None
        if self._lock is not None and self._lock.held:
            timer = loop.call_at(self._release_at, self._lock.release)
            if loop.time() >= self._release_at:
                self._lock.release()
        try:
            await sender.send(piece)
        finally:
            if timer is not None:
                timer.cancel()


def _is_plain(reader: Reader) -> bool:
    return reader.info.contiguous and reader.dtype == reader.info.dtype


def _block_bytes(reader: Reader) -> int:
    return _PLAIN_BLOCK_BYTES if _is_plain(reader) else _GATHERED_BLOCK_BYTES

"""Sending a file that lies whole in scratch space, so that no lock waits for a slow client."""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack

from starlette.types import Receive, Scope, Send

from app.http.responses import BINARY, Response, attachment
from app.http.sending import sending

_PIECE_BYTES = 1 << 20
_SHORT_PART_BYTES = 64 << 10  # copying one costs less than sending it by itself


class StagedFile(Response):
    def __init__(self, parts: list[memoryview], filename: str, keep: ExitStack) -> None:
        """`keep` holds what the parts' memory needs."""
        self._parts, self._keep = parts, keep
        self.body, self.status_code = b"", 200
        length = b"%d" % sum(map(len, parts))
        self.raw_headers = [*BINARY, attachment(filename), (b"content-length", length)]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._keep:
            self._keep.callback(self._parts.clear)
            async with sending(self, scope, send) as sender:
                await sender.send(b"")
                for piece in _pieces(self._parts) if sender.wants_body else ():
                    sender.check_client()
                    await sender.send(sender.send_now(piece))
                    await asyncio.sleep(0)  # the transport makes us wait only when it is full


def _pieces(parts: list[memoryview]) -> Iterator[memoryview]:
    joined = bytearray()
    for part in parts:
        is_short = len(part) <= _SHORT_PART_BYTES
        if joined and (not is_short or len(joined) >= _PIECE_BYTES):
            yield memoryview(joined)
            joined = bytearray()
        if is_short:
            joined += part
        else:
            yield from (part[at : at + _PIECE_BYTES] for at in range(0, len(part), _PIECE_BYTES))
    if joined:
        yield memoryview(joined)

"""A JSON answer too long to keep in memory, sent as it is made."""

import asyncio
from collections.abc import Iterator

from starlette.types import Receive, Scope, Send

from app.http.responses import JSON, Answer
from app.server.shortcuts import connection_of
from app.service import Service


class Pieces(Answer):
    """Each piece is made in a thread, and none is empty."""

    def __init__(self, service: Service, pieces: Iterator[bytes]) -> None:
        self._service, self._pieces = service, pieces
        self.status_code, self.length, self.raw_headers = 200, 0, list(JSON)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        more = True
        try:
            while more:
                piece = await self._service.in_thread(next, self._pieces, b"")
                more, self.length = bool(piece), self.length + len(piece)
                async with asyncio.timeout(self._service.limits.stall_seconds):
                    await send({"type": "http.response.body", "body": piece, "more_body": more})
        except TimeoutError:
            if connection := connection_of(scope):
                connection.cut()

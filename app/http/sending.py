"""Sending a long body piece by piece, and giving up on a client that stops reading."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.responses import Response
from starlette.types import Message, Scope, Send

from app.http.exchange import exchange_of
from core.errors import Cancelled, TensorError, quoted

PIECE_BYTES = 2 << 20

logger = logging.getLogger("tensorside")


class Sender:
    def __init__(self, scope: Scope, send: Send) -> None:
        self.exchange = exchange_of(scope)
        self.wants_body = scope["method"] != "HEAD"
        self._scope = scope
        self._send, connection = send, self.exchange.connection
        self._takes_views = connection is not None and connection.allows_shortcuts(scope)

    async def send(self, piece: bytes | memoryview) -> None:
        """Returns once the transport has room again, so that no more than a piece lies in it."""
        if piece:
            if not self._takes_views:  # ASGI asks for bytes, and middleware may rely on that
                piece = bytes(piece)
            await self.pass_on({"type": "http.response.body", "body": piece, "more_body": True})
        await self.pass_on({"type": "http.response.body", "body": b"", "more_body": True})

    def send_now(self, data: memoryview) -> bytes:
        """Send what the socket takes now straight from `data`, and give a copy of the rest."""
        connection = self.exchange.connection
        sent = connection.send_now(self._scope, data) if connection else 0
        self.exchange.sent_bytes += sent
        return bytes(data[sent:])

    def check_client(self) -> None:
        if self.exchange.is_gone():
            raise Cancelled("the client has gone")

    async def pass_on(self, message: Message) -> None:
        async with asyncio.timeout(self.exchange.service.limits.stall_seconds):
            await self._send(message)


@asynccontextmanager
async def sending(response: Response, scope: Scope, send: Send) -> AsyncIterator[Sender]:
    """After an error the client sees that the body is incomplete, and never a whole one."""
    sender, status, headers = Sender(scope, send), response.status_code, response.raw_headers
    sender.exchange.watch()
    try:
        await send({"type": "http.response.start", "status": status, "headers": headers})
        yield sender
        await sender.pass_on({"type": "http.response.body", "body": b""})
    except Cancelled:
        sender.exchange.cut()
    except (TensorError, TimeoutError) as error:
        reason = str(error) or "the client stopped reading"
        logger.warning("the response to %s was cut short: %s", quoted(scope["path"], 300), reason)
        sender.exchange.cut()
    else:
        if response.background is not None:
            await response.background()

"""An HTTP connection, with ways round ASGI for large bodies and point reads.

Through ASGI each uploaded byte is copied five times, on the event loop, and a request's task
costs more than a point read. `tensorside serve` uses this class; under any other server the routes
still work, through ASGI alone.
"""

import asyncio
import os
import socket
from typing import Any

from starlette.types import Message, Scope

from app.server.protocol import Protocol

POINT_NOW = "tensorside.point_now"  # in the app's state: `Gateway.point_now`

_KEY, _PIECES = "tensorside.connection", "tensorside.pieces"
_MOST_WAITING_BYTES = 1 << 20
_PIECE_COST_BYTES = 64  # of the object, which counts when a body comes in tiny chunks


class Connection(Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = {**self.app_state, _KEY: self}  # each request's scope gets a copy
        self._socket: Any = transport.get_extra_info("socket")
        self._waiting_bytes = 0

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.app_state = {}

    def on_headers_complete(self) -> None:
        parser, self.head_bytes = self.parser, 0
        if (
            parser.get_method() == b"GET"
            and self.cycle is not None
            and self.cycle.response_complete  # so uvicorn passes over the rest of this request
            and parser.should_keep_alive()
            and not parser.should_upgrade()
            and parser.get_http_version() == "1.1"
            and not (self.flow.write_paused or self.access_log or self.transport.is_closing())
            and (answer := self.app_state[POINT_NOW](self.scope, self.url))
        ):
            self.write(answer, self.server_state.default_headers)
            self.on_response_complete()
        else:
            self._unset_keepalive_if_required()  # a point read in the same packet has set it
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        """Keeps the pieces for `body_pieces`, where uvicorn would join and copy them."""
        cycle, self.head_bytes = self.cycle, 0
        if cycle.response_complete:
            return
        pieces = cycle.scope["state"].setdefault(_PIECES, [])
        self._waiting_bytes = (self._waiting_bytes if pieces else 0) + len(body) + _PIECE_COST_BYTES
        pieces.append(body)
        if self._waiting_bytes > _MOST_WAITING_BYTES:
            self.flow.pause_reading()
        cycle.message_event.set()

    def lend_socket(self) -> socket.socket | None:
        """Call it straight after `receive`, while the rest of the body is still in the socket."""
        if self.transport.is_closing():
            return None
        self.flow.pause_reading()
        return socket.socket(fileno=os.dup(self._socket.fileno()))

    def take_socket_back(self, body_ended: bool) -> None:
        """The parser is still waiting for the bytes that the borrower has read."""
        if body_ended:
            self.new_parser()
            self.cycle.more_body = False
        else:
            self.cycle.keep_alive = False

    def send_now(self, data: memoryview) -> int:
        """Send as much of an answer's body as the socket takes at once, keeping no reference."""
        if self.transport.is_closing() or self.transport.get_write_buffer_size():
            return 0
        try:
            count = os.write(self._socket.fileno(), data)
        except OSError:  # the transport will meet the same, and knows what to do
            return 0
        self.answering.expected_content_length -= count
        return count

    def cut(self) -> None:
        """End an answer short of its length, dropping whatever the client has not taken."""
        self.answering.disconnected = True
        self.transport.abort()


def connection_of(scope: Scope) -> Connection | None:
    connection: Connection | None = scope.get("state", {}).get(_KEY)
    return connection


def body_pieces(scope: Scope, message: Message) -> list[bytes]:
    """What has arrived with a message from `receive`, under any server."""
    return scope.get("state", {}).pop(_PIECES, None) or [message.get("body", b"")]

"""uvicorn's HTTP connection, with ways round ASGI for large bodies and point reads.

Through ASGI each uploaded byte is copied five times, on the event loop, and a request's task
costs more than a point read. `tensorside serve` uses this class; under any other server the routes
still work, through ASGI alone.
"""

import asyncio
import os
import socket
from collections.abc import Iterable
from typing import Any

import httptools
from starlette.types import Message, Scope
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from app.http.answers import Answer
from app.http.problems import problem
from core.errors import InvalidRequest

POINT_NOW = "tensorside.point_now"  # in the app's state: `Gateway.point_now`

_KEY, _PIECES = "tensorside.connection", "tensorside.pieces"
_MOST_WAITING_BYTES = 1 << 20
_PIECE_COST_BYTES = 64  # of the object, which counts when a body comes in tiny chunks


class Connection(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = {**self.app_state, _KEY: self}  # each request's scope gets a copy
        self._socket: Any = transport.get_extra_info("socket")
        self._waiting_bytes = 0

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.app_state = {}

    def on_headers_complete(self) -> None:
        parser = self.parser
        if (
            parser.get_method() == b"GET"
            and self.cycle is not None
            and self.cycle.response_complete  # so uvicorn passes over the rest of this request
            and parser.should_keep_alive()
            and parser.get_http_version() == "1.1"
            and not (self.flow.write_paused or self.access_log or self.transport.is_closing())
            and (answer := self.app_state[POINT_NOW](self.scope, self.url))
        ):
            self._write(answer, self.server_state.default_headers)
            self.on_response_complete()
        else:
            self._unset_keepalive_if_required()  # a point read in the same packet has set it
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        """Keeps the pieces for `body_pieces`, where uvicorn would join and copy them."""
        cycle = self.cycle
        if cycle.response_complete:
            return
        pieces = cycle.scope["state"].setdefault(_PIECES, [])
        self._waiting_bytes = (self._waiting_bytes if pieces else 0) + len(body) + _PIECE_COST_BYTES
        pieces.append(body)
        if self._waiting_bytes > _MOST_WAITING_BYTES:
            self.flow.pause_reading()
        cycle.message_event.set()

    def send_400_response(self, msg: str) -> None:
        answer = problem(InvalidRequest("this is not valid HTTP/1.1; percent-encode the URL"), 400)
        self._write(answer, [(b"connection", b"close")])
        self.transport.close()

    def lend_socket(self) -> socket.socket | None:
        """Call it straight after `receive`, while the rest of the body is still in the socket."""
        if self.transport.is_closing():
            return None
        self.flow.pause_reading()
        return socket.socket(fileno=os.dup(self._socket.fileno()))

    def skip_body(self) -> None:
        """The borrower has read the body to its end, which the parser is still waiting for."""
        self.parser = httptools.HttpRequestParser(self)
        self.cycle.more_body = False

    def send_now(self, data: memoryview) -> int:
        """Send as much of an answer's body as the socket takes at once, keeping no reference."""
        if self.transport.is_closing() or self.transport.get_write_buffer_size():
            return 0
        try:
            count = os.write(self._socket.fileno(), data)
        except OSError:  # the transport will meet the same, and knows what to do
            return 0
        self.cycle.expected_content_length -= count
        return count

    def cut(self) -> None:
        """End an answer short of its length, dropping whatever the client has not taken."""
        self.cycle.disconnected = True
        self.transport.abort()

    def _write(self, answer: Answer, more_headers: Iterable[tuple[bytes, bytes]]) -> None:
        lines = b"\r\n".join(map(b": ".join, [*more_headers, *answer.raw_headers]))
        self.transport.writelines(
            [STATUS_LINE[answer.status_code], lines, b"\r\n\r\n", answer.body]
        )


def connection_of(scope: Scope) -> Connection | None:
    connection: Connection | None = scope.get("state", {}).get(_KEY)
    return connection


def body_pieces(scope: Scope, message: Message) -> list[bytes]:
    """What has arrived with a message from `receive`, under any server."""
    return scope.get("state", {}).pop(_PIECES, None) or [message.get("body", b"")]

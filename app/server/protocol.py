"""uvicorn's HTTP/1.1, with its gaps closed.

By itself it keeps any number of pipelined requests, waits for ever for a client that has stalled,
drops the body of a request with an Upgrade header, and refuses a long or broken head without
naming the cause or finishing the responses before it.
"""

import asyncio
import select
from collections.abc import Sized
from functools import cache
from typing import Any

import httptools
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)

from app.http.connection import CONNECTION_KEY
from app.http.problems import problem
from app.http.responses import Response
from app.settings import Settings
from core.errors import InvalidRequest, TooLarge

_MOST_HEAD_BYTES = 128 << 10
_NOT_HTTP = "this is not valid HTTP/1.1; percent-encode the URL"


class _Flow(FlowControl):
    """Reads no further while requests wait in line, or after something that is not HTTP."""

    def __init__(self, transport: asyncio.Transport, waiting: Sized) -> None:
        super().__init__(transport)
        self._waiting, self.stopped = waiting, False

    def resume_reading(self) -> None:
        if self.read_paused and not (self._waiting or self.stopped):
            super().resume_reading()


@cache
def _stall_seconds() -> float:
    return Settings().max_stall_seconds


class BoundedProtocol(HttpToolsProtocol):
    """`cycle` is the last request that has been parsed, and `responding` the one being answered."""

    flow: _Flow
    peer_is_trusted = False
    stopping = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = _Flow(transport, self.pipeline)
        self.app_state = {**self.app_state, CONNECTION_KEY: self}  # each scope gets a copy
        self.responding = self.cycle
        self.fd: int = transport.get_extra_info("socket").fileno()
        self.head_bytes = 0  # whoever takes a head or a piece of a body sets it back
        self._lost = False
        self._drains = self.responses = 0
        self._watch_progress(None, 0)

    def connection_lost(self, exc: Exception | None) -> None:
        self._lost = True
        self._watchdog.cancel()
        self.cycle = self.responding
        super().connection_lost(exc)
        self.app_state = {}

    def shutdown(self) -> None:
        self.stopping = True
        super().shutdown()

    def resume_writing(self) -> None:
        self._drains += 1
        super().resume_writing()

    def is_gone(self) -> bool:
        """It asks the socket, since the event loop may be busy or not reading."""
        hang_up = select.poll()
        hang_up.register(self.fd, select.POLLRDHUP)
        return bool(hang_up.poll(0)) or self._lost

    def cut(self) -> None:
        if self.responding is not None:
            self.responding.disconnected = True
        self.transport.abort()

    def on_headers_complete(self) -> None:
        """A proxy may strip the prefix or leave it, and uvicorn always adds it."""
        self.head_bytes = 0
        if self.root_path and self.url.startswith(prefix := f"{self.root_path}/".encode()):
            self.url = self.url[len(prefix) - 1 :]
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self.head_bytes = 0
        super().on_body(body)

    def data_received(self, data: bytes) -> None:  # type: ignore[override]
        self._unset_keepalive_if_required()
        self.head_bytes += len(data)
        try:
            while data:
                data = self._feed(data)
        except httptools.HttpParserError:
            return self._refuse(problem(InvalidRequest(_NOT_HTTP), 400))
        if self.head_bytes > _MOST_HEAD_BYTES:
            self._refuse(problem(TooLarge(f"the URL and headers pass {_MOST_HEAD_BYTES:,} bytes")))

    def new_parser(self) -> None:
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn's has

    def _watch_progress(self, last_seen: object, quarters_still: int) -> None:
        """Drops a client that takes no more of a response, or never finishes its head."""
        unsent = self.transport.get_write_buffer_size()
        idle = self.cycle is None or self.cycle.response_complete
        awaits_head = idle and self.timeout_keep_alive_task is None
        if awaits_head and self.responses and not self.head_bytes:  # a shortcut sets no timer
            awaits_head = False
            self.timeout_keep_alive_task = self.loop.call_later(
                self.timeout_keep_alive, self.timeout_keep_alive_handler
            )
        seen = (unsent, self._drains, self.responses) if unsent or awaits_head else None
        quarters_still = quarters_still + 1 if seen and seen == last_seen else 0
        if quarters_still >= 4:
            self.cut()
            return
        self._watchdog: asyncio.TimerHandle = self.loop.call_later(
            _stall_seconds() / 4, self._watch_progress, seen, quarters_still
        )

    def _should_upgrade(self) -> bool:
        """So uvicorn skips a request that asks for one, and `_feed` has it parsed anew."""
        return True

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self.responding = cycle
        self.responses += 1
        super()._start_asgi_task(cycle, app)

    def _feed(self, data: bytes) -> bytes:
        """Gives what is still to be parsed."""
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            method, version = self.parser.get_method(), self.parser.get_http_version().encode()
            if method == b"CONNECT":
                raise httptools.HttpParserError from None
            self.new_parser()
            kept = [b": ".join(header) for header in self.headers if header[0] != b"upgrade"]
            line = b"%b %b HTTP/%b" % (method, self.url, version)
            return b"\r\n".join([line, *kept, b"", data[upgrade.args[0] :]])
        return b""

    def _refuse(self, response: Response) -> None:
        """Whole requests that came before the fault still get their responses."""
        last = self.cycle
        if last is not None and not (last.response_complete or last.more_body):
            last.keep_alive, self.flow.stopped = False, True
            self.flow.pause_reading()
            return
        if last is None or last.response_complete or not (self.pipeline or last.response_started):
            self.transport.write(encoded(response, b"connection: close\r\n"))
        self.transport.close()


def encoded(response: Response, more_lines: bytes) -> bytes:
    """`more_lines` are further headers, each with its line end."""
    lines = b"\r\n".join(map(b": ".join, response.raw_headers))
    status_line = STATUS_LINE[response.status_code]
    return b"".join([status_line, more_lines, lines, b"\r\n\r\n", response.body])

"""uvicorn's HTTP/1.1, with its gaps closed.

By itself it keeps a head of any length and any number of pipelined requests, takes the body of a
request with an Upgrade header for the next request, and writes a 400 into an answer under way.
"""

import asyncio
from collections.abc import Iterable, Sized
from typing import Any

import httptools
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)

from app.http.problems import problem
from app.http.responses import Answer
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


class Protocol(HttpToolsProtocol):
    """`cycle` is the last request that has been parsed, and `answering` the one being answered."""

    flow: _Flow

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = _Flow(transport, self.pipeline)
        self.answering = self.cycle
        self.head_bytes = 0  # whoever takes a head or a piece of a body sets it back

    def connection_lost(self, exc: Exception | None) -> None:
        self.cycle = self.answering
        super().connection_lost(exc)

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

    def write(self, answer: Answer, more_headers: Iterable[tuple[bytes, bytes]]) -> None:
        lines = b"\r\n".join(map(b": ".join, [*more_headers, *answer.raw_headers]))
        self.transport.writelines(
            [STATUS_LINE[answer.status_code], lines, b"\r\n\r\n", answer.body]
        )

    def _should_upgrade(self) -> bool:
        """So uvicorn passes over a request that asks for one, and `_feed` has it parsed anew."""
        return True

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self.answering = cycle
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

    def _refuse(self, answer: Answer) -> None:
        """Whole requests that came before the fault still get their answers."""
        last = self.cycle
        if last is not None and not (last.response_complete or last.more_body):
            last.keep_alive, self.flow.stopped = False, True
            self.flow.pause_reading()
            return
        if last is None or last.response_complete or not (self.pipeline or last.response_started):
            self.write(answer, [(b"connection", b"close")])
        self.transport.close()

"""The speed-ups that go round ASGI: point reads with no task, and the socket lent for large bodies.

Through ASGI each uploaded byte is copied five times, on the event loop, and a request's task costs
more than a point read. They change no response, and step aside when anything has been added to
the application, since that must see every request and every byte.
"""

import os
import socket
from functools import lru_cache
from time import perf_counter

from starlette.types import Scope
from uvicorn.protocols.http.flow_control import HIGH_WATER_LIMIT

from app.http.exchange import EXCHANGE_KEY, NO_STORE
from app.http.paths import NAMED_TEMPLATE, split_path
from app.http.query import decoded, parse_query
from app.http.responses import Response
from app.main import Tensorside
from app.routes import points
from app.schemas.queries import PointQuery
from app.server.protocol import BoundedProtocol
from app.service import Service
from core.precondition import TensorRef


class ShortcutProtocol(BoundedProtocol):
    # The headers of a point read that has passed every check of the long way on this connection.
    _approved_headers: list[tuple[bytes, bytes]] | None = None
    _service: Service

    def on_headers_complete(self) -> None:
        if self.headers == self._approved_headers and self._is_next_plain_get():
            response = self._read_point()
            if response is not None:
                self.head_bytes = 0
                self.responses += 1
                self.write(response, [*self.server_state.default_headers, NO_STORE])
                super().on_response_complete()
                return
        self._unset_keepalive_if_required()  # a point read in the same packet has set it
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        scope: Scope = self.answering.scope  # type: ignore[assignment]
        exchange = scope.get(EXCHANGE_KEY)
        if (
            getattr(scope.get("route"), "operation", None) is points.at
            and exchange is not None
            and exchange.status == 200
            and exchange.body_bytes == 0
            and not exchange.service.settings.access_log
            and self.allows_shortcuts(scope)
        ):
            self._approved_headers, self._service = scope["headers"], exchange.service
        super().on_response_complete()

    def on_body(self, body: bytes) -> None:
        """uvicorn copies each piece twice, unless it is the only one and stays `bytes`."""
        cycle = self.cycle
        if cycle.body or cycle.response_complete:
            if isinstance(cycle.body, bytes):
                cycle.body = bytearray(cycle.body)
            super().on_body(body)
            return
        self.head_bytes, cycle.body = 0, body  # type: ignore[assignment]
        if len(body) > HIGH_WATER_LIMIT:
            self.flow.pause_reading()
        cycle.message_event.set()

    def lend_socket(self, scope: Scope) -> socket.socket | None:
        if self.transport.is_closing() or not self.allows_shortcuts(scope):
            return None
        self.flow.pause_reading()
        return socket.socket(fileno=os.dup(self.fd))

    def take_socket_back(self, body_ended: bool) -> None:
        """The parser is still waiting for the bytes that the borrower has read."""
        if body_ended:
            self.new_parser()
            self.cycle.more_body = False
        else:
            self.cycle.keep_alive = False

    def send_now(self, scope: Scope, data: memoryview) -> int:
        transport = self.transport
        if transport.is_closing() or transport.get_write_buffer_size():
            return 0
        if not self.allows_shortcuts(scope):
            return 0
        try:
            count = os.write(self.fd, data)
        except OSError:  # the transport will meet the same, and knows what to do
            return 0
        self.answering.expected_content_length -= count
        return count

    def allows_shortcuts(self, scope: Scope) -> bool:
        return isinstance(self.app, Tensorside) and self.app.is_plain(scope)

    def _is_next_plain_get(self) -> bool:
        parser = self.parser
        return (
            parser.get_method() == b"GET"
            and self.cycle.response_complete  # so uvicorn skips the rest of this request
            and parser.should_keep_alive()
            and parser.get_http_version() == "1.1"
            and not (self.flow.write_paused or self.transport.is_closing())
        )

    def _read_point(self) -> Response | None:
        """None for whatever is not a point read that succeeds without waiting."""
        started, service = perf_counter(), self._service
        raw_path, _, query_string = self.url.partition(b"?")
        access = service.access
        if not raw_path.endswith(b"/at"):
            return None
        if access.tokens.required and not access.permission_by_token(self.scope):  # type: ignore[arg-type]
            return None  # it has been revoked
        try:
            name = _name_in(raw_path, self.root_path)
            selection, query = parse_query(query_string, PointQuery)
            if query.waits:
                return None
            tensor = TensorRef(name, query.precondition)
            response = points.element_response(service.store, tensor, selection, query, False)
        except Exception:  # the long way meets it again, and knows what to do
            return None
        service.metrics.record("at", 200, perf_counter() - started, 0, len(response.body))
        return response


@lru_cache(maxsize=4096)
def _name_in(raw_path: bytes, root_path: str) -> str:
    path = decoded(raw_path)
    if path.startswith(root_path + "/"):
        path = path.removeprefix(root_path)
    template, name = split_path(path, raw_path, ["at"])
    if name is None or template != NAMED_TEMPLATE + "/at" or not raw_path.isascii():
        raise LookupError(path)
    return name

"""The protocol class that takes the shortcuts, and decides when it may."""

import asyncio
import os
import socket
from time import monotonic, perf_counter

from starlette.types import Scope
from uvicorn.protocols.http.flow_control import HIGH_WATER_LIMIT

from app.http.exchange import EXCHANGE_KEY, NO_STORE
from app.http.query import parse_query
from app.http.responses import Response
from app.main import Tensorside
from app.routes import points
from app.routes.data import load
from app.schemas.queries import PointQuery
from app.server.protocol import BoundedProtocol
from app.server.shortcuts.names import name_in
from app.server.shortcuts.small_load import Headers, SmallLoad, plain_headers
from app.service import Service
from core.precondition import TensorRef

_COLLECT_SECONDS = 0.05  # a slower upload takes the long way, which knows how to wait


class ShortcutProtocol(BoundedProtocol):
    # The headers of requests that have passed every check of the long way on this connection.
    _point_headers: Headers | None = None
    _load_headers: Headers | None = None
    _service: Service
    _answered: object = None  # the scope of the last request that has its response
    _load: SmallLoad | None = None  # while its body arrives
    _load_timer: asyncio.TimerHandle | None = None

    def data_received(self, data: bytes) -> None:  # type: ignore[override]
        if self._load is not None:
            self._load.add(data)
        elif self._load_headers is not None and data.startswith(b"PUT "):
            self._load = self._begin_load(data, self._load_headers)
        if self._load is None:
            super().data_received(data)
        else:
            self._continue_load(self._load)

    def connection_lost(self, exc: Exception | None) -> None:
        self._end_load()
        self._answered = None
        super().connection_lost(exc)

    def on_headers_complete(self) -> None:
        if self.headers == self._point_headers and self._is_next_plain_get():
            response = self._read_point()
            if response is not None:
                self._respond(response)
                return
        self._unset_keepalive_if_required()  # a point read in the same packet has set it
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        scope: Scope = self.answering.scope  # type: ignore[assignment]
        self._answered, exchange = scope, scope.get(EXCHANGE_KEY)
        operation = getattr(scope.get("route"), "operation", None)
        if (
            (operation is points.at or operation is load)
            and exchange is not None
            and exchange.status in (200, 201)
            and not exchange.service.settings.access_log
            and self.allows_shortcuts(scope)
        ):
            self._service = exchange.service
            if operation is points.at and exchange.body_bytes == 0:
                self._point_headers = scope["headers"]
            elif operation is load and exchange.service.store.in_memory:  # a disk takes a thread
                self._load_headers = plain_headers(scope["headers"])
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

    def _respond(self, response: Response) -> None:
        self.head_bytes, self._answered = 0, self.scope
        self.responses += 1
        self.write(response, [*self.server_state.default_headers, NO_STORE])
        super().on_response_complete()

    def _begin_load(self, data: bytes, approved: Headers) -> SmallLoad | None:
        is_between_requests = self._answered is self.scope and not self.cycle.more_body
        if not is_between_requests or self.flow.write_paused or monotonic() >= self.deadline:
            return None
        access = self._service.access
        if access.tokens.required and access.permission_by_token({"headers": approved}) != "write":
            return None  # it has been revoked
        return SmallLoad.begin(self._service, data, approved, self.root_path)

    def _continue_load(self, load: SmallLoad) -> None:
        if load.missing_bytes > 0:
            load.read_arrived(self.fd)
        if load.missing_bytes > 0:
            if self._load_timer is None:
                self._unset_keepalive_if_required()
                self._load_timer = self.loop.call_later(_COLLECT_SECONDS, self._hand_load_over)
            return
        has_no_follower = load.missing_bytes == 0
        if has_no_follower and (response := load.response(self.is_gone)) is not None:
            self._respond(response)
            self._end_load()
        else:
            self._hand_load_over()

    def _hand_load_over(self) -> None:
        super().data_received(b"".join(self._end_load()))

    def _end_load(self) -> list[bytes]:
        if self._load_timer is not None:
            self._load_timer.cancel()
        load, self._load, self._load_timer = self._load, None, None
        return [] if load is None else load.close()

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
            name = name_in(raw_path, self.root_path, "at")
            selection, query = parse_query(query_string, PointQuery)
            if query.waits:
                return None
            tensor = TensorRef(name, query.precondition)
            response = points.element_response(service.store, tensor, selection, query, False)
        except Exception:  # the long way meets it again, and knows what to do
            return None
        service.metrics.record("at", 200, perf_counter() - started, 0, len(response.body))
        return response

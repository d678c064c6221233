"""The protocol class that takes the shortcuts, and decides when it may."""

import asyncio
import contextvars
import os
import socket
from functools import lru_cache
from time import monotonic

from starlette.types import Scope
from uvicorn.protocols.http.flow_control import HIGH_WATER_LIMIT

from app.budget import OverBudget, Reservation
from app.http.exchange import EXCHANGE_KEY, NO_STORE, Exchange
from app.http.route import TensorRoute
from app.main import Tensorside
from app.server.protocol import BoundedProtocol, encoded
from app.server.shortcuts.heads import HEAD, Approval, parse_headers, parse_target, plain_headers
from app.server.shortcuts.operations import SHORTCUTS
from app.server.shortcuts.short_request import ShortRequest
from app.service import Service
from core.cancellation import caller_is_gone
from core.memory import memory_account, reserve_memory
from core.storage.buffers.waiting import QUICK_BYTES

_COLLECT_SECONDS = 0.05  # a slower upload takes the long way, which knows how to wait
_BATCHED_BYTES = 4096


class ShortcutProtocol(BoundedProtocol):
    _approvals: dict[str, Approval]  # by method and path template
    _service: Service
    _memory: Reservation | None = None
    _answered: object = None  # the scope of the last request that the long way has answered
    _request: ShortRequest | None = None  # while its body arrives
    _head = b""  # of that request
    _collect_timer: asyncio.TimerHandle | None = None
    _unsent = b""  # a response that goes at the end of this turn of the loop

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._approvals = {}

    def connection_lost(self, exc: Exception | None) -> None:
        self._end_request()
        self._answered = None
        self._approvals.clear()
        super().connection_lost(exc)
        self._release_memory()
        self._context = contextvars.Context()  # the old one refers to us

    def eof_received(self) -> None:
        self._flush()
        super().eof_received()

    def shutdown(self) -> None:
        self._flush()
        super().shutdown()

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._request is None:
            self._release_memory()

    def data_received(self, data: bytes) -> None:  # type: ignore[override]
        if self._unsent:
            self._flush()
        if self._request is not None:
            self._request.add(data)
        elif self._approvals:
            self._request = self._recognise(data)
        if self._request is None:
            super().data_received(data)
        else:
            self._continue(self._request)

    def on_response_complete(self) -> None:
        scope: Scope = self.responding.scope  # type: ignore[assignment]
        self._answered, exchange = scope, scope.get(EXCHANGE_KEY)
        if exchange is not None and exchange.status in (200, 201):
            self._approve(scope, exchange)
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
        self.responding.expected_content_length -= count
        return count

    def allows_shortcuts(self, scope: Scope) -> bool:
        return isinstance(self.app, Tensorside) and self.app.is_plain(scope)

    def _approve(self, scope: Scope, exchange: Exchange) -> None:
        """Later requests with this route and these headers may take the shortcut."""
        route, service = scope.get("route"), exchange.service
        if not isinstance(route, TensorRoute) or route.operation not in SHORTCUTS:
            return
        headers = plain_headers(scope["headers"])
        needs_a_thread = not (route.only_reads or service.store.in_memory)  # a disk's syncs wait
        if headers is None or needs_a_thread or exchange.sent_bytes > QUICK_BYTES:
            return
        if scope["method"] == "HEAD" or service.settings.access_log:
            return
        if self.allows_shortcuts(scope):
            approval = Approval(route, SHORTCUTS[route.operation], headers)
            self._approvals[f"{scope['method']} {route.path}"] = approval
            if self._memory is None:
                self._prepare(service, scope["app"].route_words)

    def _prepare(self, service: Service, words: frozenset[str]) -> None:
        self._service, self._words = service, words
        self._memory, self._context = Reservation(service.budget), contextvars.Context()
        self._context.run(caller_is_gone.set, self.is_gone)
        self._context.run(memory_account.set, self._memory.grow)

    def _recognise(self, data: bytes) -> ShortRequest | None:
        is_between_requests = self._answered is self.scope and not self.cycle.more_body
        if not is_between_requests or self.flow.write_paused or monotonic() >= self.deadline:
            return None
        if (head := HEAD.match(data)) is None:
            return None
        target, query, header_lines = head.groups(b"")
        key, name = parse_target(target, self.root_path, self._words)
        approval, (headers, body_bytes) = self._approvals.get(key), parse_headers(header_lines)
        if approval is None or headers != approval.headers:
            return None
        if self._service.access.tokens.required and not self._token_still_allows(approval):
            return None
        request, self._head = ShortRequest(approval, name, query, body_bytes), head[0]
        if len(data) > head.end():
            request.add(memoryview(data)[head.end() :])
        if body_bytes and not self._has_room_for(request):
            return None
        return request

    def _token_still_allows(self, approval: Approval) -> bool:
        permission = self._service.access.permission_by_token(approval.headers)
        return permission == "write" or (permission == "read" and approval.route.only_reads)

    def _has_room_for(self, request: ShortRequest) -> bool:
        if request.body_bytes > request.approval.shortcut.most_body_bytes:
            return False
        try:
            self._context.run(reserve_memory, request.body_bytes)
        except OverBudget:
            return False
        return True

    def _continue(self, request: ShortRequest) -> None:
        if self.timeout_keep_alive_task is not None:
            self._unset_keepalive_if_required()
        if request.missing_bytes > 0:
            request.read_arrived(self.fd)
            if request.missing_bytes > 0:
                if self._collect_timer is None:
                    self._collect_timer = self.loop.call_later(_COLLECT_SECONDS, self._hand_over)
                return
        is_alone = request.missing_bytes == 0  # and not followed by another in the same packet
        response = self._context.run(request.response, self._service) if is_alone else None
        if response is None:
            self._hand_over()
            return
        self._end_request()
        self.head_bytes = 0
        self.responses += 1
        self._unsent = encoded(response, _common_lines(*self.server_state.default_headers))
        if len(self._unsent) <= _BATCHED_BYTES:
            # Answering all connections first and then sending to all takes a quarter less time.
            self.loop.call_soon(self._flush)
        else:
            self._flush()
        if not self.flow.write_paused:  # or the transport still holds the response
            self._release_memory()

    def _flush(self) -> None:
        data, self._unsent = self._unsent, b""
        if data and not self.transport.is_closing():
            self.transport.write(data)

    def _hand_over(self) -> None:
        """The long way approves the route again if this request turns out to be small."""
        request = self._end_request()
        self._release_memory()
        if request is not None:
            self._approvals = {
                key: other
                for key, other in self._approvals.items()
                if other is not request.approval
            }
            super().data_received(b"".join([self._head, *request.chunks]))

    def _end_request(self) -> ShortRequest | None:
        if self._collect_timer is not None:
            self._collect_timer.cancel()
        request, self._request, self._collect_timer = self._request, None, None
        return request

    def _release_memory(self) -> None:
        if self._memory is not None:
            self._memory.release()


@lru_cache(maxsize=1)
def _common_lines(*servers_headers: tuple[bytes, bytes]) -> bytes:
    """The server's date changes once a second."""
    return b"".join(b"%b: %b\r\n" % header for header in (*servers_headers, NO_STORE))

"""What every request to the API passes: the access check, then metrics and the access log."""

import asyncio
import logging
from collections.abc import Callable
from time import perf_counter
from urllib.parse import quote

from starlette.types import ASGIApp, Receive, Scope, Send

from app.access.policy import GUARDED_PATHS
from app.http.exchange import EXCHANGE_KEY, Exchange
from app.http.paths import route_path
from app.http.problems import problem
from app.http.route import TensorRoute, only_reads
from app.metrics import OTHER_OPERATION
from app.service import Service
from core.errors import Busy, InvalidRequest, TensorError

_API_PATHS = (*GUARDED_PATHS, "/healthz", "/readyz")
_STOPPING = "the service is stopping; once it is back, a write's version says whether it happened"

access_logger = logging.getLogger("tensorside.access")


class ServiceMiddleware:
    def __init__(self, app: ASGIApp, service: Callable[[], Service]) -> None:
        self.app, self._service = app, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = "" if scope["type"] == "lifespan" else route_path(scope)
        if not path.startswith(_API_PATHS):
            await self.app(scope, receive, send)
        elif scope["type"] == "websocket":
            await self._serve_websocket(scope, receive, send)
        else:
            await self._serve_and_record(path, scope, receive, send)

    async def _serve_and_record(
        self, path: str, scope: Scope, receive: Receive, send: Send
    ) -> None:
        started = perf_counter()
        exchange = scope[EXCHANGE_KEY] = Exchange(self._service(), scope, receive, send)
        try:
            await self._serve(exchange, path, scope)
        except asyncio.CancelledError:
            exchange.abandoned = True
            if exchange.connection is None or not exchange.connection.stopping:
                raise
            if exchange.status:
                exchange.cut()
            else:
                await problem(Busy(_STOPPING))(scope, exchange.receive, exchange.send)
        finally:
            exchange.close()
            del scope[EXCHANGE_KEY]  # a cycle, which would keep the body until a collection
            _record(exchange, scope, perf_counter() - started)

    async def _serve(self, exchange: Exchange, path: str, scope: Scope) -> None:
        app = self.app
        try:
            if path.startswith(GUARDED_PATHS):
                exchange.permission = exchange.service.access.check(scope, only_reads)
            _check_body_is_kept(exchange)
        except TensorError as error:
            app = problem(error)
        await app(scope, exchange.receive, exchange.send)

    async def _serve_websocket(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The service has none, but one that is added under /v1 is guarded like the rest."""
        try:
            self._service().access.check(scope, lambda scope: False)
        except TensorError:
            await send({"type": "websocket.close", "code": 1008})
        else:
            await self.app(scope, receive, send)


def _check_body_is_kept(exchange: Exchange) -> None:
    if b"upgrade" in exchange.headers and exchange.connection is None and not exchange.body_ended:
        raise InvalidRequest(
            "uvicorn loses a body that comes with Upgrade; "
            "send plain HTTP/1.1 (curl --http1.1), or run `tensorside serve`"
        )


def _record(exchange: Exchange, scope: Scope, seconds: float) -> None:
    route, status = scope.get("route"), exchange.status or 500
    known = isinstance(route, TensorRoute) and status != 405
    operation = scope["route"].name if known else OTHER_OPERATION
    moved = exchange.received_bytes, exchange.sent_bytes
    exchange.service.metrics.record(operation, status, seconds - exchange.idle_seconds, *moved)
    if exchange.service.settings.access_log:
        target = quote(scope.get("raw_path") or scope["path"], safe="/%:@,;=+")
        if query := scope["query_string"]:
            target += "?" + quote(query, safe="/%:@,;=+&?!$'()*[]")
        client = "{}:{}".format(*scope["client"]) if scope.get("client") else ""
        access_logger.info(
            '%s - "%s %s HTTP/%s" %d %.6f s',
            *(client, scope["method"], target, scope["http_version"], status, seconds),
            extra={"operation": operation, "received_bytes": moved[0], "sent_bytes": moved[1]},
        )

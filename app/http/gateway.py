"""The one door to the API: access, routing, the query, errors and metrics.

Routes are declared with FastAPI, which documents them, but are called from here. Its dependency
machinery would cost five times a point read, and its router sees %2F in a name as a slash.
"""

import asyncio
import inspect
import traceback
from collections.abc import Awaitable, Callable, Iterable
from functools import lru_cache
from time import perf_counter
from typing import NamedTuple, get_args

from fastapi.routing import APIRoute
from starlette.types import Receive, Scope, Send

from app.access import check_access
from app.http.problems import MethodNotAllowed, problem
from app.http.query import decoded, parse_query
from app.http.request import Call
from app.http.responses import Answer
from app.routes import points
from app.schemas.queries import Options, PointQuery
from app.server.shortcuts import connection_of
from app.service import Service
from core.errors import Busy, NotFound, quoted
from core.storage.entry import check_name

GUARDED = ("/v1", "/metrics")
PROBES = ("/healthz", "/readyz")
PATHS = GUARDED + PROBES

_NAMED = b"/v1/tensors/"
_UNKNOWN = "unknown"
_STOPPING = "the service is stopping; once it is back, a write's version says whether it happened"


class _Operation(NamedTuple):
    id: str
    endpoint: Callable[..., Awaitable[Answer]]
    options: type[Options]
    takes_options: bool


class Gateway:
    def __init__(self, routes: Iterable[APIRoute]) -> None:
        self._by_path: dict[bytes, dict[str, _Operation]] = {}
        self.operations = [_UNKNOWN]
        for route in routes:
            query = inspect.signature(route.endpoint).parameters.get("query")
            options = get_args(query.annotation)[0] if query else Options
            operation = _Operation(route.name, route.endpoint, options, query is not None)
            methods = self._by_path.setdefault(route.path.encode(), {})
            for method in route.methods or ():
                methods[method] = operation
            self.operations.append(operation.id)
        self._find = lru_cache(maxsize=4096)(self._match)

    async def serve(
        self, service: Service, path: str, scope: Scope, receive: Receive, send: Send
    ) -> None:
        started, operation_id, call = perf_counter(), _UNKNOWN, Call(scope, receive, service)
        try:
            if path not in PROBES:
                check_access(scope, service.token)
            raw_path = scope["raw_path"][len(scope["path"]) - len(path) :]
            (operation_id, endpoint, model, takes_options), name = self._find(
                scope["method"], raw_path
            )
            call.selection, options = parse_query(scope["query_string"], model)
            answer = await (
                endpoint(call, *name, options) if takes_options else endpoint(call, *name)
            )
        except Exception as error:
            answer = problem(error)
            traceback.clear_frames(error.__traceback__)  # or its files stay open until a full gc
        except asyncio.CancelledError:  # uvicorn has waited for this request long enough
            return await problem(Busy(_STOPPING))(scope, receive, send)
        try:
            if answer.status_code < 400 or call.upload.ended:
                await answer(scope, receive, send)
            else:
                await _refuse_early(answer, call, send)
        except asyncio.CancelledError:
            if (connection := connection_of(scope)) is None:
                raise
            connection.cut()
        received = call.opened_body.received if call.opened_body else 0
        seconds = perf_counter() - started
        service.metrics.record(operation_id, answer.status_code, seconds, received, answer.length)

    def point_now(self, service: Service, scope: Scope, url: bytes) -> Answer | None:
        """A GET …/at that succeeds without waiting needs no task. For others, call `serve`."""
        started, (raw_path, _, query) = perf_counter(), url.partition(b"?")
        if not raw_path.endswith(b"/at"):
            return None
        try:
            check_access(scope, service.token)
            operation, names = self._find("GET", raw_path)
            if operation.endpoint is not points.at:
                return None
            selection, options = parse_query(query, PointQuery)
            answer = points.read_element(service.store, names[0], selection, options, False)
        except Exception:  # `serve` meets it again, and knows what to do
            return None
        service.metrics.record(operation.id, 200, perf_counter() - started, 0, answer.length)
        return answer

    def _match(self, method: str, raw_path: bytes) -> tuple[_Operation, tuple[str, ...]]:
        template = raw_path
        names: tuple[str, ...] = ()
        if raw_path.startswith(_NAMED):
            name, slash, rest = raw_path.removeprefix(_NAMED).partition(b"/")
            template, names = _NAMED + b"{name}" + slash + rest, (check_name(decoded(name)),)
        methods = self._by_path.get(template)
        if methods is None:
            hint = "/docs lists the routes" + ", and a / in a name is written %2F" * len(names)
            raise NotFound(f"there is no route {quoted(raw_path.decode('latin1'))}; {hint}")
        operation = methods.get("GET" if method == "HEAD" else method)
        if operation is None:
            raise MethodNotAllowed(method, ", ".join(sorted(methods)))
        return operation, names


async def _refuse_early(answer: Answer, call: Call, send: Send) -> None:
    """Answer at once, and stay open until the upload stops: a reset would hide the answer."""
    headers = [*answer.raw_headers, (b"connection", b"close")]
    await send({"type": "http.response.start", "status": answer.status_code, "headers": headers})
    await send({"type": "http.response.body", "body": answer.body, "more_body": True})
    await call.upload.drain()
    await send({"type": "http.response.body"})

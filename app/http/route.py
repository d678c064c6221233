"""The route class of the API.

FastAPI routes each request and solves any dependencies that were added. This class matches names
that hold slashes, and parses the query itself: any letter may name an axis, and FastAPI's parsing
of parameters costs several point reads.
"""

import inspect
import sqlite3
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

from fastapi.routing import APIRoute
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Match
from starlette.types import Scope

from app.http.paths import NAMED_TEMPLATE, matches_as_sent, route_path, split_path
from app.http.problems import INTERNAL_FAULT
from app.http.query import decoded, parse_query
from app.http.request import TensorRequest
from app.http.waiting import respond_after_version
from app.schemas.queries import Options, Waiting
from core.cancellation import caller_is_gone
from core.errors import PreconditionFailed, TensorError
from core.memory import memory_account
from core.precondition import ALWAYS, Precondition, TensorRef
from core.storage.disk import shortage
from core.storage.entry import check_name

type Operation = Callable[..., Awaitable[Response]]

_SPLIT_KEY = "tensorside.split_path"
_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_reading_posts: set[Operation] = set()


def changes_nothing[F: Operation](operation: F) -> F:
    """Opens a POST to read tokens. Put it below the router's decorator."""
    _reading_posts.add(operation)
    return operation


class TensorRoute(APIRoute):
    """An operation takes `request`, then `tensor` if its path has a name, then `query`."""

    def __init__(self, path: str, endpoint: Operation, **options: Any) -> None:
        self.operation = endpoint
        self.query_model: type[Options] = endpoint.__annotations__["query"]
        options["name"] = options["operation_id"] = endpoint.__name__
        options["description"] = inspect.getdoc(endpoint)
        super().__init__(path, self._call_after_dependencies, **options)
        self.allowed_methods = set(self.methods or ())
        if "GET" in self.allowed_methods:
            self.allowed_methods.add("HEAD")
        self.only_reads = "GET" in self.allowed_methods or endpoint in _reading_posts

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        template, name = scope.get(_SPLIT_KEY) or _split(scope)
        if template != self.path:
            return Match.NONE, {}
        parameters = scope.get("path_params", {}) | ({} if name is None else {"name": name})
        match = Match.FULL if scope["method"] in self.allowed_methods else Match.PARTIAL
        return match, {"route": self, "endpoint": self.endpoint, "path_params": parameters}

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        """FastAPI's handler is a third of a small request, even with no dependency to solve."""
        return super().get_route_handler() if self.dependencies else self._call_operation

    async def _call_after_dependencies(self, request: Request, response: Response) -> Response:
        """`response` holds the headers and cookies that they have set."""
        ours = await self._call_operation(request)
        ours.raw_headers += response.raw_headers
        return ours

    async def _call_operation(self, request: Request) -> Response:
        ours, (_, name) = TensorRequest(request), request.scope[_SPLIT_KEY]
        if name is not None:
            _check_name(name, request.scope)
        ours.selection, query = parse_query(request.scope["query_string"], self.query_model)
        ours.precondition = self._precondition(ours.exchange.headers, query)
        gone = caller_is_gone.set(ours.exchange.is_gone)
        account = memory_account.set(ours.exchange.memory.grow)
        try:
            if name is None:
                return await self.operation(ours, query)
            tensor = TensorRef(name, ours.precondition)
            if isinstance(query, Waiting) and query.waits:
                respond = partial(self.operation, ours, tensor, query)
                return await respond_after_version(request.scope, tensor, query, respond)
            return await self.operation(ours, tensor, query)
        except (OSError, sqlite3.Error) as error:
            ours.store.folder.check_in_place()
            raise shortage(error) or TensorError(INTERNAL_FAULT) from error
        finally:
            caller_is_gone.reset(gone)
            memory_account.reset(account)

    def _precondition(self, headers: dict[bytes, bytes], query: Options) -> Precondition:
        """RFC 9110's conditions, for resources that have no ETags."""
        precondition = query.precondition
        if b"if-match" in headers:
            if headers[b"if-match"] != b"*":
                raise PreconditionFailed(
                    "there are no ETags, so If-Match can match nothing",
                    "give {if_version=} and {if_id=} instead",
                )
            precondition = precondition._replace(exists=True)
        if headers.get(b"if-none-match") == b"*" and not self.only_reads:
            if precondition.exists or "DELETE" in self.allowed_methods:
                raise PreconditionFailed("If-None-Match: * only creates, which this request cannot")
            precondition = precondition._replace(exists=False)
        return ALWAYS if precondition == ALWAYS else precondition


def routes_at(scope: Scope) -> Iterator[TensorRoute]:
    """The API's routes with this request's path, whatever their method."""
    for route in scope["app"].routes:
        if isinstance(route, TensorRoute) and route.matches(scope)[0] != Match.NONE:
            yield route


def only_reads(scope: Scope) -> bool:
    """Of a route that someone has added, the method alone can tell."""
    if b"source" in dict(parse_qsl(scope["query_string"], keep_blank_values=True)):
        return False
    if scope["method"] in _SAFE_METHODS:
        return True
    return any(
        route.only_reads for route in routes_at(scope) if scope["method"] in route.allowed_methods
    )


def _split(scope: Scope) -> tuple[str, str | None]:
    if scope["type"] != "http":
        return "", None
    app, raw_path = scope["app"], scope.get("raw_path") or b""
    split = split_path(route_path(scope), raw_path, app.route_words)
    if split[0] == NAMED_TEMPLATE and matches_as_sent(raw_path, app.added_patterns):
        split = "", None  # an added route's path, and no name that holds slashes
    scope[_SPLIT_KEY] = split
    return split


def _check_name(name: str, scope: Scope) -> None:
    # The server puts this character in place of bytes that are not UTF-8.
    if "\N{REPLACEMENT CHARACTER}" in name:
        decoded(scope.get("raw_path") or b"")
    check_name(name)

"""The application's exception handlers. What added routes and dependencies raise is left alone."""

import traceback
from typing import Any

from fastapi.exception_handlers import http_exception_handler
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Match

from app.http.problems import INTERNAL_FAULT, MethodNotAllowed, problem
from app.http.route import routes_at
from app.service import logger
from core.errors import NotFound, TensorError, quoted


async def _refusal(request: Request, error: TensorError) -> Response:
    if error.code == "internal":
        logger.error("a request failed", exc_info=error)
    traceback.clear_frames(error.__traceback__)  # or its files stay open until a full collection
    return problem(error)


async def _no_route(request: Request, error: HTTPException) -> Response:
    if isinstance(request.scope.get("route"), APIRoute):
        return await http_exception_handler(request, error)
    return problem(NotFound(f"there is no route {quoted(request.scope['path'])}; /docs lists them"))


async def _wrong_method(request: Request, error: HTTPException) -> Response:
    """FastAPI names only the methods of the first route that has this path."""
    route = request.scope.get("route")
    if isinstance(route, APIRoute) and route.matches(request.scope)[0] == Match.FULL:
        return await http_exception_handler(request, error)
    allowed = {method for route in routes_at(request.scope) for method in route.methods or ()}
    listed = ", ".join(sorted(allowed)) or (error.headers or {}).get("Allow", "GET, HEAD")
    return problem(MethodNotAllowed(request.method, listed))


async def _fault(request: Request, error: Exception) -> Response:
    """The server then logs the exception, and closes the connection."""
    response = problem(TensorError(INTERNAL_FAULT))
    response.raw_headers.append((b"connection", b"close"))
    return response


HANDLERS: dict[Any, Any] = {
    TensorError: _refusal,
    404: _no_route,
    405: _wrong_method,
    Exception: _fault,
}

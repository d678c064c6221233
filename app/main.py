"""The ASGI application: `uvicorn app.main:app`, or `Tensorside(settings)`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from fastapi import FastAPI
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from app import VERSION, openapi
from app.http.gateway import GUARDED, PATHS, Gateway
from app.http.problems import MethodNotAllowed, problem, refusal_of_upgrade
from app.http.responses import Answer
from app.pages import add_pages
from app.routes import ROUTERS
from app.server.shortcuts import POINT_NOW, connection_of
from app.service import Service
from app.settings import Settings
from core.errors import NotFound, quoted


class Tensorside(FastAPI):
    """Without `settings`, they are read from the environment when the server starts it."""

    service: Service

    def __init__(self, settings: Settings | None = None) -> None:
        routes = [
            route for router in ROUTERS for route in router.routes if isinstance(route, APIRoute)
        ]
        for route in routes:
            route.operation_id = route.name
        super().__init__(
            title="tensorside",
            version=VERSION,
            description=openapi.DESCRIPTION,
            openapi_tags=[{"name": tag, "description": text} for tag, text in openapi.TAGS.items()],
            routes=list(routes),
            docs_url=None,
            redoc_url=None,
            lifespan=Tensorside._running,
            exception_handlers={HTTPException: _framework_problem, Exception: _framework_problem},
        )
        self._settings, self._gateway = settings, Gateway(routes)
        add_pages(self)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            if connection_of(scope) is None and (refusal := refusal_of_upgrade(scope)):
                return await refusal(scope, receive, send)
            path = scope["path"].removeprefix(scope.get("root_path", ""))
            if path.startswith(PATHS):
                return await self._gateway.serve(self.service, path, scope, receive, send)
            # The pages need no ranges, and Starlette refuses a bad one in plain text.
            scope["headers"] = [pair for pair in scope["headers"] if pair[0] != b"range"]
        return await super().__call__(scope, receive, send)

    def openapi(self) -> dict[str, Any]:
        return self.openapi_schema or openapi.finish(super().openapi(), GUARDED)

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[dict[str, Any]]:
        self.service = Service(self._settings or Settings(), self._gateway.operations)
        try:
            yield {POINT_NOW: partial(self._gateway.point_now, self.service)}
        finally:
            self.service.close()


async def _framework_problem(request: Request, error: Exception) -> Answer:
    if not isinstance(error, HTTPException):
        return problem(error)
    if error.status_code == 405:
        return problem(MethodNotAllowed(request.method, "GET, HEAD"))
    return problem(NotFound(f"there is no route {quoted(request.scope['path'])}; /docs lists them"))


app = Tensorside()

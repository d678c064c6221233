"""The ASGI application: `uvicorn app.main:app`, or `Tensorside(settings)`."""

import re
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property
from typing import Any

from fastapi import FastAPI
from fastapi.routing import iter_route_contexts
from starlette.middleware import Middleware
from starlette.routing import compile_path
from starlette.types import Receive, Scope, Send

from app import VERSION, openapi
from app.http.connection import OUTLET_KEY, Outlet, connection_of
from app.http.error_handlers import HANDLERS
from app.http.middleware import ServiceMiddleware
from app.http.route import TensorRoute
from app.pages import add_pages
from app.routes import ROUTERS
from app.service import Service
from app.settings import Settings

_API_ROUTES = [r for router in ROUTERS for r in router.routes if isinstance(r, TensorRoute)]
_AFTER_A_NAME = re.compile(r"/v1/tensors/\{[^/]*\}/.")


class Tensorside(FastAPI):
    """A FastAPI application, which takes FastAPI's own options too.

    Without `settings`, they are read from the environment when it starts.
    """

    # What may follow a tensor's name in the API's own paths.
    route_words = frozenset(
        route.path.rpartition("/")[2] for route in _API_ROUTES if _AFTER_A_NAME.match(route.path)
    )

    def __init__(self, settings: Settings | None = None, **options: Any) -> None:
        defaults: dict[str, Any] = {
            "title": "tensorside",
            "version": VERSION,
            "description": openapi.DESCRIPTION,
            "openapi_tags": openapi.tags(),
            "docs": None,
            "redirect_slashes": False,
        }
        options["exception_handlers"] = HANDLERS | (options.get("exception_handlers") or {})
        super().__init__(**defaults | options)
        self._settings, self._starting = settings, threading.Lock()
        self._service: Service | None = None
        self._added_lifespan = self.router.lifespan_context
        self.router.lifespan_context = self._lifespan
        # Innermost, so that added middleware sees every request, and CORS answers a preflight.
        self.user_middleware.append(Middleware(ServiceMiddleware, lambda: self.service))
        self._add_operations()
        add_pages(self)
        self._own_routes = None if options.get("routes") else list(self.routes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and connection_of(scope) is None:
            outlet = scope[OUTLET_KEY] = Outlet(send)
            send = outlet.send
        await super().__call__(scope, receive, send)

    @property
    def service(self) -> Service:
        """It starts on first use, since a mounted application gets no lifespan events."""
        if self._service is None:
            with self._starting:
                settings = self._settings or Settings()
                operations = [route.name for route in _API_ROUTES]
                self._service = self._service or Service(settings, operations)
        return self._service

    def close(self) -> None:
        service, self._service = self._service, None
        if service is not None:
            service.close()

    @cached_property
    def added_patterns(self) -> list[re.Pattern[str]]:
        """Of the added routes in which something follows a tensor's name."""
        routes = iter_route_contexts(self.routes)
        paths = {route.path or "" for route in routes} - {route.path for route in _API_ROUTES}
        return [compile_path(path)[0] for path in paths if _AFTER_A_NAME.match(path)]

    def is_plain(self, scope: Scope) -> bool:
        """Whether nothing has been added that has to see this request."""
        return (
            self._has_own_stack
            and self.routes == self._own_routes
            and "fastapi.telemetry" not in scope
        )

    def openapi(self) -> dict[str, Any]:
        earlier, document = self.openapi_schema, super().openapi()
        if document is not earlier:
            openapi.finish(document, [r for r in self.routes if isinstance(r, TensorRoute)])
        return document

    @cached_property
    def _has_own_stack(self) -> bool:
        """Instrumentation puts its layers in without `add_middleware`, so look at the stack."""
        if type(self) is not Tensorside or self.router.dependencies or self.max_body_size:
            return False
        layer: Any = self.middleware_stack
        while layer is not self.router:
            if not type(layer).__module__.startswith(("starlette.", "fastapi.", "app.http.")):
                return False
            layer = layer.app
        return len(self.user_middleware) == 1

    def _add_operations(self) -> None:
        """One by one: `include_router` would add a level of routing to every request."""
        for route in _API_ROUTES:
            self.router.add_api_route(
                route.path,
                route.operation,
                route_class_override=TensorRoute,
                methods=route.methods,
                status_code=route.status_code,
                tags=route.tags,
                summary=route.summary,
                response_description=route.response_description,
                responses=route.responses,
                openapi_extra=route.openapi_extra,
            )

    @asynccontextmanager
    async def _lifespan(self, app: FastAPI) -> AsyncIterator[Any]:
        try:
            self.service.watch.start()  # so a bad setting or folder also stops the start
            async with self._added_lifespan(app) as state:
                yield state
        finally:
            self.close()


app = Tensorside()

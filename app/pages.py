"""The two web pages, Swagger UI and the viewer. Neither needs the internet."""

from pathlib import Path
from typing import Any

from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

_STATIC = Path(__file__).with_name("static")
_PAGES = {"/": "viewer/index.html", "/docs": "swagger/index.html"}
_HEADERS = {
    "cache-control": "no-cache",  # after an upgrade, old modules must not meet new ones
    "content-security-policy": "default-src 'self'; img-src 'self' blob: data:; "
    "style-src 'self' 'unsafe-inline'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
}


def _drop_range(scope: Scope) -> None:
    """The pages need no ranges, and Starlette refuses a bad one in plain text."""
    scope["headers"] = [pair for pair in scope["headers"] if pair[0] != b"range"]


class _Files(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        _drop_range(scope)
        return await super().get_response(path, scope)

    def file_response(self, *arguments: Any, **keywords: Any) -> Response:
        response = super().file_response(*arguments, **keywords)
        response.headers.update(_HEADERS)
        return response


def add_pages(app: FastAPI) -> None:
    for path, file in _PAGES.items():

        async def page(request: Request, file: str = file) -> FileResponse:
            _drop_range(request.scope)
            return FileResponse(_STATIC / file, headers=_HEADERS)

        app.add_route(path, page, include_in_schema=False)
    app.mount("/static", _Files(directory=_STATIC, packages=[("fastapi_offline", "static")]))

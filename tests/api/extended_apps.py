"""The application as its users extend it. `tensorside serve --app` runs each of these."""

import zlib

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import JSONResponse, StreamingResponse

from app.main import Tensorside


def _is_denied(scope):
    return b"index=1" in scope["query_string"]


async def _deny(request: Request):
    if _is_denied(request.scope):
        raise HTTPException(429, "not you")


async def _read_body(request: Request):
    await request.body()


class _Wrapper:
    """Denies some requests, and tells how many bytes of bodies it has seen."""

    def __init__(self, app):
        self.app, self.seen = app, {"received": 0, "sent": 0}

    async def __call__(self, scope, receive, send):
        async def counted_receive():
            message = await receive()
            self.seen["received"] += len(message.get("body", b""))
            return message

        async def counted_send(message):
            assert type(message.get("body", b"")) is bytes
            self.seen["sent"] += len(message.get("body", b""))
            await send(message)

        if scope["type"] == "http" and scope["path"] == "/seen":
            await JSONResponse(self.seen)(scope, receive, send)
        elif scope["type"] == "http" and _is_denied(scope):
            await JSONResponse({"detail": "not you"}, 429)(scope, receive, send)
        else:
            await self.app(scope, counted_receive, counted_send)


with_middleware = Tensorside()
with_middleware.add_middleware(_Wrapper)

wrapped = _Wrapper(Tensorside())

instrumented = Tensorside()  # as OpenTelemetry's instrumentor does it
instrumented.build_middleware_stack = lambda: _Wrapper(FastAPI.build_middleware_stack(instrumented))

with_dependencies = Tensorside(dependencies=[Depends(_deny), Depends(_read_body)])

with_decorator = Tensorside()


@with_decorator.middleware("http")
async def _deny_by_decorator(request, call_next):
    if _is_denied(request.scope):
        return JSONResponse({"detail": "not you"}, 429)
    return await call_next(request)


with_routes = Tensorside()


@with_routes.post("/v1/echo")
async def _echo(request: Request):
    return {"bytes": len(await request.body())}


@with_routes.get("/v1/tensors/{name:path}/norm")
def _norm(name: str, power: int = 2):
    with with_routes.service.store.read(name) as lock:
        return {"norm": float((lock.tensor.reader.array() ** power).sum() ** (1 / power))}


@with_routes.get("/v1/count")
def _count():
    return StreamingResponse(f"{number}\n" for number in range(1000))


@with_routes.get("/missing")
def _missing():
    raise HTTPException(404, "mine")


@with_routes.get("/v1/tensors/{name:path}/rows/{row}")
def _row(name: str, row: int):
    return [name, row]


def _count_down(request: Request, response: Response):
    if request.method == "DELETE":
        raise HTTPException(405, "nothing is deleted here")
    response.headers["RateLimit-Remaining"] = "9"


def _unpacking(app):
    """It drops the length if the request says so, and else leaves it wrong."""

    async def unpack(scope, receive, send):
        headers, inflate = dict(scope.get("headers", ())), zlib.decompressobj(wbits=31)

        async def unpacked():
            message = await receive()
            return message | {"body": inflate.decompress(message.get("body", b""))}

        if b"drop-length" in headers:
            dropped = b"content-length", b"content-encoding"
            scope["headers"] = [pair for pair in scope["headers"] if pair[0] not in dropped]
        await app(scope, unpacked if b"content-encoding" in headers else receive, send)

    return unpack


with_gzip = Tensorside(dependencies=[Depends(_count_down)])
with_gzip.add_middleware(_unpacking)
with_gzip.middleware("http")(_deny_by_decorator)
with_gzip.add_middleware(GZipMiddleware, compresslevel=1)

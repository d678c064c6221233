"""Writes and deletes as server-sent events."""

import asyncio
from itertools import batched

import orjson
from fastapi import APIRouter
from starlette import responses
from starlette.types import Receive, Scope, Send

from app.http.request import TensorRequest
from app.http.route import TensorRoute
from app.http.sending import Sender, sending
from app.http.waiting import check_access_again, idle_until_gone
from app.openapi import gives
from app.schemas.queries import EventsQuery
from core.storage.changes import Monitor, TensorChange

router = APIRouter(tags=["Live tensors"], route_class=TensorRoute)

_HEARTBEAT_SECONDS = 15  # proxies close a connection that is silent for long
_EVENTS_A_PIECE = 256
_HEADERS = ((b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no"))
_READY, _HEARTBEAT = b"event: ready\ndata: {}\n\n", b":\n\n"


@router.get(
    "/v1/events",
    summary="Follow writes and deletes",
    responses=gives("A stream with no end.", {"text/event-stream": {"schema": {"type": "string"}}}),
)
async def events(request: TensorRequest, query: EventsQuery) -> responses.Response:
    """Server-sent events, `written` and `deleted`, with the data `{"name", "id", "version"}`.
    First comes a `written` for each tensor that has contents, then `ready`. A slow reader may miss
    versions, but never the last. Swagger UI cannot show a stream: use `curl -N`."""
    return EventStream(request.service.monitors.here(), query.prefix)


class EventStream(responses.Response):
    background = None

    def __init__(self, monitor: Monitor, prefix: str) -> None:
        self._monitor, self._prefix = monitor, prefix
        self.status_code, self.raw_headers = 200, list(_HEADERS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with sending(self, scope, send) as sender:
            if sender.wants_body:
                async with idle_until_gone(sender.exchange):
                    await self._stream(sender, scope)

    async def _stream(self, sender: Sender, scope: Scope) -> None:
        async with self._monitor.subscribe(self._prefix) as subscription:
            await _send_changes(sender, subscription.present())
            await sender.send(_READY)
            while subscription.is_open:
                changes = await subscription.next(_HEARTBEAT_SECONDS)
                check_access_again(scope)
                await (_send_changes(sender, changes) if changes else sender.send(_HEARTBEAT))


async def _send_changes(sender: Sender, changes: list[TensorChange]) -> None:
    for number, some in enumerate(batched(changes, _EVENTS_A_PIECE, strict=False)):
        if number:
            await asyncio.sleep(0)
        await sender.send(b"".join(map(_event, some)))


def _event(change: TensorChange) -> bytes:
    data = orjson.dumps({"name": change.name, "id": change.id, "version": change.version or 0})
    return b"event: %b\ndata: %b\n\n" % (b"deleted" if change.deleted else b"written", data)

"""One request and its response as they pass the middleware: what has moved, and who still waits."""

import asyncio
from contextlib import suppress

from starlette.types import Message, Receive, Scope, Send

from app.access.tokens import Permission
from app.budget import Reservation
from app.http.connection import OUTLET_KEY, connection_of
from app.service import Service

EXCHANGE_KEY = "tensorside.exchange"  # in the scope

NO_STORE = (b"cache-control", b"no-store")
_ENCODINGS = {b"transfer-encoding", b"content-encoding"}


class Exchange:
    permission: Permission = "read"
    status = 0  # until the response starts
    received_bytes = sent_bytes = 0
    idle_seconds = 0.0  # spent waiting for a write, as it asked to
    abandoned = False  # the client has gone or stalled, or the request's task was cancelled
    _refused_early = False
    _watcher: asyncio.Task[None] | None = None

    def __init__(self, service: Service, scope: Scope, receive: Receive, send: Send) -> None:
        self.service, self._receive, self._send = service, receive, send
        self.connection = connection_of(scope)
        self._cut = self.connection.cut if self.connection else scope[OUTLET_KEY].cut
        self.memory = Reservation(service.budget)
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.body_bytes = _stated_length(self.headers)
        self.body_ended = not (self.body_bytes or self.headers.keys() & _ENCODINGS)

    async def receive(self) -> Message:
        message = await self._receive()
        if message["type"] == "http.request":
            self.count_received(len(message.get("body", b"")), not message.get("more_body"))
        else:
            self.abandoned = True
        return message

    def count_received(self, nbytes: int, last: bool = False) -> None:
        self.received_bytes += nbytes
        self.body_ended = last or self.received_bytes == self.body_bytes

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            await self._send(self._started(message))
            return
        self.sent_bytes += len(message.get("body", b""))
        if self._refused_early and not message.get("more_body"):
            # Most clients read nothing until they have sent everything, and would see a reset.
            await self._send({**message, "more_body": True})
            await self._discard_body()
            message = {"type": "http.response.body"}
        await self._send(message)

    def is_gone(self) -> bool:
        """Any thread may ask. Under other servers than ours, call `watch` first."""
        return self.abandoned or (self.connection is not None and self.connection.is_gone())

    def watch(self) -> None:
        """ASGI tells of a disconnection only whoever waits in `receive`, once the body is read."""
        if self.connection is None and self._watcher is None and self.body_ended:
            self._watcher = asyncio.create_task(self.wait_until_gone())

    async def wait_until_gone(self) -> None:
        """It drops whatever is left of the body."""
        while not self.abandoned:
            await self.receive()

    def cut(self) -> None:
        """Give up on a response that has started, so that the client sees it is incomplete."""
        self._cut()

    def close(self) -> None:
        self.abandoned = True
        self.memory.release()
        if self._watcher is not None:
            self._watcher.cancel()

    def _started(self, message: Message) -> Message:
        self.status, headers = message["status"], list(message.get("headers", ()))
        if b"cache-control" not in dict(headers):
            headers.append(NO_STORE)
        if self.status >= 400 and not self.body_ended:
            self._refused_early = True
            headers.append((b"connection", b"close"))
        return {**message, "headers": headers}

    async def _discard_body(self) -> None:
        self.memory.release()
        with suppress(TimeoutError):
            while not (self.body_ended or self.abandoned):
                async with asyncio.timeout(self.service.limits.stall_seconds):
                    await self.receive()


def _stated_length(headers: dict[bytes, bytes]) -> int | None:
    """HTTP/2 needs no length, and middleware that unpacks a body drops it or leaves it wrong."""
    if b"content-length" not in headers or headers.keys() & _ENCODINGS:
        return None
    return int(headers[b"content-length"])


def exchange_of(scope: Scope) -> Exchange:
    exchange: Exchange | None = scope.get(EXCHANGE_KEY)
    if exchange is None:
        raise RuntimeError("these routes need their application's middleware: mount the app")
    return exchange

"""What `tensorside serve` tells the application about a connection, beyond ASGI."""

import socket
from typing import Protocol

from starlette.types import Message, Scope, Send

CONNECTION_KEY = "tensorside.connection"  # in the scope's state
OUTLET_KEY = "tensorside.outlet"  # in the scope, where there is no `Connection`


class Connection(Protocol):
    """app/server implements it. Under any other server there is none, and every route works."""

    peer_is_trusted: bool
    stopping: bool

    def is_gone(self) -> bool:
        """Whether the client has closed its end. Any thread may ask."""

    def cut(self) -> None:
        """End a response short of its length, dropping whatever the client has not taken."""

    def allows_shortcuts(self, scope: Scope) -> bool:
        """Whether nothing stands between the server and the routes but the application's own."""

    def lend_socket(self, scope: Scope) -> socket.socket | None:
        """Call it straight after `receive`, while the rest of the body is still in the socket."""

    def take_socket_back(self, body_ended: bool) -> None: ...

    def send_now(self, scope: Scope, data: memoryview) -> int:
        """Send as much of a response's body as the socket takes at once, keeping no reference."""


class Outlet:
    """Cuts a response under other servers. Middleware would end it as if it were whole."""

    def __init__(self, send: Send) -> None:
        self._send, self._is_cut = send, False

    def cut(self) -> None:
        self._is_cut = True

    async def send(self, message: Message) -> None:
        ends = message["type"] == "http.response.body" and not message.get("more_body")
        if not (ends and self._is_cut):
            await self._send(message)


def connection_of(scope: Scope) -> Connection | None:
    connection: Connection | None = scope.get("state", {}).get(CONNECTION_KEY)
    return connection

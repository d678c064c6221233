"""JSON that may be too long to keep in memory, sent as it is made."""

from collections.abc import Iterable, Iterator

from starlette.types import Receive, Scope, Send

from app.http.responses import JSON, Response, dumps
from app.http.sending import sending

_PIECE_BYTES = 1 << 20


def streamed_json(parts: Iterator[bytes]) -> Response:
    """Call it in a thread. A short body goes whole, and so its errors get their status."""
    first = _next_piece(parts)
    return Response(first) if len(first) < _PIECE_BYTES else _StreamedJSON(first, parts)


def json_list(items: Iterable[object]) -> Iterator[bytes]:
    yield b"["
    for number, item in enumerate(items):
        yield b"," if number else b""
        yield dumps(item)
    yield b"]"


class _StreamedJSON(Response):
    def __init__(self, first: bytes, parts: Iterator[bytes]) -> None:
        self.body, self._parts = first, parts
        self.status_code, self.raw_headers = 200, list(JSON)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        piece, self.body = self.body, b""
        async with sending(self, scope, send) as sender:
            while piece and sender.wants_body:
                sender.check_client()
                await sender.send(piece)
                piece = await sender.exchange.service.in_thread(_next_piece, self._parts)


def _next_piece(parts: Iterator[bytes]) -> bytes:
    piece = bytearray()
    for part in parts:
        piece += part
        if len(piece) >= _PIECE_BYTES:
            break
    return bytes(piece)

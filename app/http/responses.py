"""Responses whose body is in memory."""

import re
from collections.abc import Sequence
from functools import lru_cache
from urllib.parse import quote

import orjson
from starlette import responses
from starlette.types import Receive, Scope, Send

from app.http.sending import PIECE_BYTES, sending
from core.storage.entry import Stamp

type Headers = Sequence[tuple[bytes, bytes]]

SENT_AT_ONCE_BYTES = PIECE_BYTES // 8

JSON = ((b"content-type", b"application/json"),)
BINARY = ((b"content-type", b"application/octet-stream"),)

_JSON_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_UTC_Z


class Response(responses.Response):
    """It takes its headers as bytes, which saves a tenth of a point read."""

    background = None

    def __init__(
        self, body: bytes | memoryview, headers: Headers = JSON, status: int = 200
    ) -> None:
        self.body, self.status_code, self.raw_headers = body, status, list(headers)
        if status not in (204, 304):
            self.raw_headers.append((b"content-length", b"%d" % len(body)))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if len(self.body) <= SENT_AT_ONCE_BYTES:
            await super().__call__(scope, receive, send)
            return
        async with sending(self, scope, send) as sender:
            for start in range(0, len(self.body), PIECE_BYTES):
                await sender.send(self.body[start : start + PIECE_BYTES])


def json_response(content: object, stamp: Stamp | None = None, status: int = 200) -> Response:
    """`stamp` names the tensor that was read."""
    return Response(dumps(content), JSON if stamp is None else _json_headers(stamp), status)


def json_fragment(content: object) -> orjson.Fragment:
    """A part of a response, as text. The copy sheds the spare room that orjson allocates."""
    return orjson.Fragment(bytes(memoryview(dumps(content))))


def stamp_headers(stamp: Stamp) -> Headers:
    return (b"tensor-id", b"%d" % stamp.id), (b"tensor-version", b"%d" % stamp.version)


@lru_cache(maxsize=256)
def _json_headers(stamp: Stamp) -> Headers:
    return *JSON, *stamp_headers(stamp)


def dumps(content: object) -> bytes:
    return orjson.dumps(content, option=_JSON_OPTIONS)


def attachment(filename: str) -> tuple[bytes, bytes]:
    """RFC 6266's header. The plain name is for clients such as curl, which read no other."""
    filename = filename.replace("/", "_")
    plain = re.sub(r"[^A-Za-z0-9._-]", "_", filename)
    value = f'attachment; filename="{plain}"'
    if plain != filename:
        value += f"; filename*=UTF-8''{quote(filename, safe='', errors='replace')}"
    return b"content-disposition", value.encode()

"""Answers that are sent whole."""

from collections.abc import Sequence

import orjson
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

type Headers = Sequence[tuple[bytes, bytes]]

JSON = ((b"content-type", b"application/json"),)
BINARY = ((b"content-type", b"application/octet-stream"),)


class Answer(Response):
    """A `Response` without the work that Starlette's does on its headers."""

    background = None

    def __init__(self, body: bytes, headers: Headers = JSON, status: int = 200) -> None:
        self.body, self.status_code, self.length = body, status, len(body)
        self.raw_headers = (
            [*headers, (b"content-length", b"%d" % self.length)] if status != 204 else []
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send(
            {"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers}
        )
        await send({"type": "http.response.body", "body": self.body})


def json_answer(content: object, status: int = 200) -> Answer:
    return Answer(_dumps(content), JSON, status)


def json_fragment(content: object) -> orjson.Fragment:
    """A part of an answer, as text. The copy sheds the spare room that orjson allocates."""
    return orjson.Fragment(bytes(memoryview(_dumps(content))))


def version_header(version: int) -> tuple[bytes, bytes]:
    return b"tensor-version", b"%d" % version


def _dumps(content: object) -> bytes:
    return orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)

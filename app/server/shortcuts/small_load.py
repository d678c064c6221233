"""A load that is small enough for the event loop, taken from the socket's own bytes.

The parser sees none of them, so the long way can still be handed the request as it came.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from time import perf_counter
from typing import NamedTuple

from app.budget import HEAVY_BYTES
from app.http.body import Chunks
from app.http.problems import INTERNAL_FAULT, problem
from app.http.query import parse_query
from app.http.request import LIGHT_BODY_BYTES
from app.http.responses import Response, json_response
from app.routes.data import load_stream
from app.schemas.descriptor import descriptor
from app.schemas.queries import LoadQuery
from app.server.shortcuts.names import name_in
from app.service import Service, logger
from core.cancellation import caller_is_gone
from core.errors import TensorError
from core.formats.stream import Stream
from core.precondition import TensorRef
from core.selection import Selection
from core.storage.buffers.waiting import QUICK_BYTES, WouldWait

type Headers = list[tuple[bytes, bytes]]

_MOST_HEAD_BYTES = 2048
_REQUEST_LINE = re.compile(rb"PUT (/[!\"$->@-~]*/data)(?:\?([!\"$-~]*))? HTTP/1\.1")
# These change what a load means, or how its body comes.
_SPECIAL_HEADERS = {b"expect", b"if-match", b"if-none-match", b"transfer-encoding", b"upgrade"}


class Head(NamedTuple):
    tensor: TensorRef
    selection: Selection
    query: LoadQuery
    headers: Headers  # without the length
    size_bytes: int
    body_bytes: int


def plain_headers(headers: Headers) -> Headers | None:
    """Those of a load, without its length. None if one of them needs the long way."""
    for name, value in headers:
        if name in _SPECIAL_HEADERS or value[:10].lower() == b"multipart/":
            return None
    return [header for header in headers if header[0] != b"content-length"]


class SmallLoad:
    def __init__(self, service: Service, head: Head, data: bytes) -> None:
        self._service, self._head, self._started = service, head, perf_counter()
        self._chunks, self._admitted_bytes = [data], 0
        self.missing_bytes = head.size_bytes + head.body_bytes - len(data)

    @classmethod
    def begin(
        cls, service: Service, data: bytes, approved: Headers, root_path: str
    ) -> SmallLoad | None:
        """None unless `data` starts a small load that has just those headers, and there is room."""
        head = _parse_head(data[: data.find(b"\r\n\r\n", 0, _MOST_HEAD_BYTES) + 4], root_path)
        if head is None or head.headers != approved:
            return None
        load = cls(service, head, data)
        if head.body_bytes > LIGHT_BODY_BYTES:
            if not service.budget.heavy.try_admit(HEAVY_BYTES):
                return None
            load._admitted_bytes = HEAVY_BYTES
        return load

    def add(self, data: bytes) -> None:
        self._chunks.append(data)
        self.missing_bytes -= len(data)

    def read_arrived(self, fd: int) -> None:
        """The transport would copy each byte once more. It meets a fault or the end by itself."""
        with suppress(OSError):
            while self.missing_bytes > 0 and (data := os.read(fd, self.missing_bytes)):
                self.add(data)

    def response(self, is_gone: Callable[[], bool]) -> Response | None:
        """None if nothing has changed. The long way then waits, or words the refusal."""
        service, (tensor, selection, query, _, head_bytes, body_bytes) = self._service, self._head
        first, *rest = self._chunks
        body = Stream(Chunks([memoryview(first)[head_bytes:], *rest]), body_bytes)
        token = caller_is_gone.set(is_gone)
        try:
            written = load_stream(service.store, tensor, selection, query, body, wait=False)
            response = json_response(descriptor(written, service.store.folder))
        except WouldWait:
            return None
        except TensorError as error:
            if error.code != "internal":
                return None
            response = _fault(error)
        except Exception:
            response = _fault(TensorError(INTERNAL_FAULT))
        finally:
            caller_is_gone.reset(token)
        seconds = perf_counter() - self._started
        service.metrics.record(
            "load", response.status_code, seconds, body_bytes, len(response.body)
        )
        return response

    def close(self) -> list[bytes]:
        """Gives all that has been received."""
        if self._admitted_bytes:
            self._service.budget.heavy.release(self._admitted_bytes)
        return self._chunks


def _fault(error: TensorError) -> Response:
    """The write may have happened, so it is not tried again."""
    logger.exception("a request failed")
    return problem(error)


@lru_cache(maxsize=1024)  # a stream of frames repeats one head
def _parse_head(text: bytes, root_path: str) -> Head | None:
    first, *lines = text.removesuffix(b"\r\n\r\n").split(b"\r\n")
    fields = [line.partition(b": ") for line in lines]
    headers = [(name.lower(), value) for name, _, value in fields]
    lengths = [value for name, value in headers if name == b"content-length"]
    target, others = _REQUEST_LINE.fullmatch(first), plain_headers(headers)
    if target is None or others is None or len(lengths) != 1:
        return None
    if not (lengths[0].isdigit() and len(lengths[0]) < 10 and int(lengths[0]) <= QUICK_BYTES):
        return None
    try:
        name = name_in(target[1], root_path, "data")
        selection, query = parse_query(target[2] or b"", LoadQuery)
    except LookupError, TensorError:
        return None
    if query.source is not None:
        return None
    tensor = TensorRef(name, query.precondition)
    return Head(tensor, selection, query, others, len(text), int(lengths[0]))

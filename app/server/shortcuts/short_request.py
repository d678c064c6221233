"""A request that is answered on the event loop, with no task."""

import os
from contextlib import suppress
from time import perf_counter

from app.http.body import Chunks
from app.http.download import Download
from app.http.problems import INTERNAL_FAULT, problem
from app.http.query import parse_query
from app.http.responses import Response
from app.server.shortcuts.heads import Approval
from app.service import Service, logger
from core.errors import TensorError
from core.formats.stream import Stream
from core.precondition import TensorRef
from core.storage.buffers.waiting import WouldWait


class ShortRequest:
    __slots__ = ("_name", "_query", "_started", "approval", "body_bytes", "chunks", "missing_bytes")

    def __init__(self, approval: Approval, name: str, query: bytes, body_bytes: int) -> None:
        self.approval, self._name, self._query = approval, name, query
        self.body_bytes = self.missing_bytes = body_bytes
        self.chunks: list[bytes | memoryview] = []  # of the body
        self._started = perf_counter()

    def add(self, data: bytes | memoryview) -> None:
        self.chunks.append(data)
        self.missing_bytes -= len(data)

    def read_arrived(self, fd: int) -> None:
        """The transport would copy each byte once more. It meets a fault or the end by itself."""
        with suppress(OSError):
            while self.missing_bytes > 0 and (data := os.read(fd, self.missing_bytes)):
                self.add(data)

    def response(self, service: Service) -> Response | None:
        """None if nothing has changed. The long way then waits, or words the refusal."""
        try:
            response = self._attempt(service)
        except WouldWait:
            return None
        except Exception as error:
            refused = isinstance(error, TensorError) and error.code != "internal"
            if refused or self.approval.route.only_reads:
                return None
            logger.exception("a request failed")  # it may have happened, so it is not tried again
            response = problem(
                error if isinstance(error, TensorError) else TensorError(INTERNAL_FAULT)
            )
        service.metrics.record(
            self.approval.route.name,
            response.status_code,
            perf_counter() - self._started,
            self.body_bytes,
            len(response.body),
        )
        return response

    def _attempt(self, service: Service) -> Response:
        route, shortcut, _ = self.approval
        selection, query = parse_query(self._query, route.query_model)
        if query.awaits_more:
            raise WouldWait
        store, tensor = service.store, TensorRef(self._name, query.precondition)
        if shortcut.most_body_bytes:
            body = Stream(Chunks(self.chunks), self.body_bytes)
            response = shortcut.respond(store, tensor, selection, query, body, False)
        else:
            response = shortcut.respond(store, tensor, selection, query, False)
        if type(response) is Download:
            response.discard()
            raise WouldWait
        return response

"""One request, as a route sees it."""

from collections.abc import Callable

from starlette.requests import Request
from starlette.types import Receive, Scope

from app.http.body import Body, Chunks
from app.http.multipart import FormFile
from app.service import Service
from app.sources import Source
from core.errors import InvalidRequest
from core.formats.stream import Stream
from core.selection import Selection


class Call(Request):
    """A `Request` only so that FastAPI leaves it out of the OpenAPI document."""

    selection: Selection
    opened_body: Body | None = None

    def __init__(self, scope: Scope, receive: Receive, service: Service) -> None:
        self.scope, self._receive, self.service = scope, receive, service

    @property
    def upload(self) -> Body:
        if self.opened_body is None:
            self.opened_body = Body(self.scope, self._receive, self.service.limits.stall_seconds)
        return self.opened_body

    async def consume[T](self, work: Callable[[Stream, bool], T], quick_bytes: int = -1) -> T:
        """Run `work(body, wait)` in a thread, or try it on the loop if the body is that small."""
        body = self.upload
        if body.size is not None and body.size <= quick_bytes:
            chunks = await body.chunks(body.size)
            return await self.service.soon(lambda wait: work(self._file(Chunks(chunks)), wait))
        with body.lent_to_thread(await body.chunks(1)):
            return await self.service.in_thread(work, self._file(body), True)

    async def source(self) -> Source:
        """For a request with `source=`."""
        if any(await self.upload.chunks(1)):
            raise InvalidRequest("give either source= or a body, not both")
        if self.service.source is None:
            raise InvalidRequest("source= needs a service started with --source; or send the file")
        return self.service.source

    def _file(self, raw: Body | Chunks) -> Stream:
        body = self.upload
        if body.content_type[:19].lower() == b"multipart/form-data":
            return Stream(FormFile(Stream(raw, body.size), body.content_type))
        return Stream(raw, body.size)

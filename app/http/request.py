"""One request, as a route sees it: its selection, its body, and ways to run its work."""

from collections.abc import Callable
from functools import cached_property

from starlette.requests import Request

from app.budget import OverBudget
from app.http.body import Body, Chunks
from app.http.exchange import exchange_of
from app.http.multipart import FormFile
from app.sources import Source
from core.errors import InvalidRequest
from core.formats.stream import Stream
from core.precondition import Precondition
from core.selection import Selection
from core.storage.buffers.waiting import QUICK_BYTES, WouldWait

LIGHT_BODY_BYTES = 64 << 10


class TensorRequest:
    """Work is `light` if it is small whatever the tensors' size. That goes on under any load."""

    selection: Selection
    precondition: Precondition

    def __init__(self, request: Request) -> None:
        self._request = request
        self.exchange = exchange_of(request.scope)
        self.service = self.exchange.service
        self.store = self.service.store

    @cached_property
    def body(self) -> Body:
        return Body(self._request, self.exchange)

    @property
    def quick_write_bytes(self) -> int:
        """For `consume`. A write to a disk waits for its syncs, however small it is."""
        return QUICK_BYTES if self.store.in_memory else -1

    async def run[T](self, work: Callable[[bool], T], *, light: bool = False) -> T:
        """Try `work(wait=False)` on the event loop, which saves two thread switches."""
        try:
            return work(False)
        except WouldWait, OverBudget:
            self.exchange.memory.start_over()
        return await self.in_thread(lambda: work(True), light=light)

    async def in_thread[T](self, work: Callable[[], T], *, light: bool = False) -> T:
        """Work that finds no room to grow waits for it with no lock held, and runs again."""
        memory = self.exchange.memory
        await memory.admit(light=light)
        self.exchange.watch()
        try:
            return await self.service.in_thread(work)
        except OverBudget as error:
            needed_bytes = error.needed_bytes
        await memory.admit(light=False, nbytes=needed_bytes)
        return await self.service.in_thread(work)

    async def consume[T](
        self, work: Callable[[Stream, bool], T], quick_bytes: int = -1, *, light: bool = False
    ) -> T:
        """Run `work(body, wait)` in a thread, or try it on the loop if the body is that small."""
        body = self.body
        chunks = await body.chunks(LIGHT_BODY_BYTES + 1) if body.size is None else []
        small = body.size is not None and body.size <= LIGHT_BODY_BYTES
        if not small:
            await self.exchange.memory.admit(light=False)
        if body.size is not None and body.size <= max(quick_bytes, LIGHT_BODY_BYTES):
            chunks += await body.chunks(body.size)

            def attempt(wait: bool = True) -> T:
                return work(self._file(Chunks(chunks)), wait)

            if body.size <= quick_bytes:
                return await self.run(attempt, light=light and small)
            return await self.in_thread(attempt, light=light)
        with body.lent_to_thread(chunks or await body.chunks(1)):
            self.exchange.watch()
            return await self.service.in_thread(work, self._file(body), True)

    async def has_body(self) -> bool:
        """It takes the body's first bytes, so ask only where a body is an error."""
        return any(await self.body.chunks(1))

    async def source(self) -> Source:
        """For a request with `source=`."""
        if await self.has_body():
            raise InvalidRequest("give either source= or a body, not both")
        if self.service.source is None:
            raise InvalidRequest("source= needs a service started with --source; or send the file")
        return self.service.source

    def _file(self, raw: Body | Chunks) -> Stream:
        content_type = self.exchange.headers.get(b"content-type", b"")
        if content_type[:19].lower() == b"multipart/form-data":
            return Stream(FormFile(Stream(raw, self.body.size), content_type))
        return Stream(raw, self.body.size)

"""`Monitor`: waiting for one name, or subscribing to a prefix, on the event loop.

Notifications say at once which file to look at. Beneath them, a sweep reads the trailers,
for writers that touch nothing and notifications that were lost. Both work in short slices, and
neither runs while nobody is interested.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager
from contextvars import Context
from itertools import batched

from core.errors import Busy, NotFound
from core.storage.catalog import Catalog
from core.storage.changes.feed import Feed, Subscription
from core.storage.changes.notifications import Notifications
from core.storage.changes.sweep import Sweep
from core.storage.changes.tracker import TensorChange, Tracker
from core.storage.entry import check_name
from core.storage.folder import DataFolder

SWEEP_SECONDS = 0.7

_SLICE = 64  # tensors, after which other requests get their turn
_UNPAUSED_WAKINGS = 500  # in one sweep's time; more would let a quick writer take the whole core
_PAUSE_SECONDS = 0.001

logger = logging.getLogger("tensorside")


class Monitor:
    """It belongs to the event loop on which it was made."""

    def __init__(self, folder: DataFolder, catalog: Catalog) -> None:
        self._catalog = catalog
        self._tracker = Tracker(folder, catalog, self._publish)
        self._notifications = Notifications(folder.buffers)
        self._waiters: dict[str, set[asyncio.Future[TensorChange | None]]] = {}
        self._feeds: dict[str, Feed] = {}
        self._prefix_lengths: Counter[int] = Counter()
        self._tasks: list[asyncio.Task[None]] = []
        self._catching_up = asyncio.Lock()
        self._trailers = Sweep(self._tracker)
        self._newest_id = self._wakings = 0
        self._is_open = True

    async def wait(
        self, name: str, after_version: int, seconds: float, id: int | None = None
    ) -> bool:
        """Until the name has another version than this, or another `id`. False after `seconds`.

        A name that is not there counts as version 0. A delete meanwhile raises `NotFound`.
        """
        check_name(name)
        self._start()
        waiters = self._waiters.setdefault(name, set())
        self._tracker.refresh(name)
        now = self._tracker.latest.get(name) or TensorChange(name, 0, 0)
        if now.version != after_version or id not in (None, now.id):
            return True
        loop = asyncio.get_running_loop()
        woken: asyncio.Future[TensorChange | None] = loop.create_future()
        timer = loop.call_later(seconds, _wake, [woken], None)
        waiters.add(woken)
        try:
            change = await woken
        finally:
            timer.cancel()
            waiters.discard(woken)
        self._check_open()
        if change and change.deleted:
            raise NotFound(f"{name} has been deleted")
        return change is not None

    @asynccontextmanager
    async def subscribe(self, prefix: str) -> AsyncIterator[Subscription]:
        self._start()
        if prefix not in self._feeds:
            self._feeds[prefix] = Feed()
            self._prefix_lengths[len(prefix)] += 1
        feed = self._feeds[prefix]
        feed.readers.add(subscription := Subscription(feed))
        try:
            async with feed.scanning:
                if not feed.is_scanned:
                    await self._scan(prefix, feed)
            await self._catch_up()
            yield subscription
        finally:
            feed.readers.remove(subscription)

    def close(self) -> None:
        """Waiters get `Busy`, and subscriptions end."""
        self._is_open = False
        self._stop()
        self._notifications.close()
        for waiters in self._waiters.values():
            _wake(waiters, None)
        for feed in self._feeds.values():
            feed.close()

    def _check_open(self) -> None:
        if not self._is_open:
            raise Busy("the service is stopping; send the request again")

    def _start(self) -> None:
        self._check_open()
        if not self._tasks:
            self._notifications.start()
            self._newest_id = self._catalog.newest_id()
            self._tasks = [  # with no context, since they outlive the request that starts them
                asyncio.create_task(_repeat(step), context=Context())
                for step in (self._follow_notifications, self._sweep)
            ]

    def _stop(self) -> None:
        self._notifications.stop()
        while self._tasks:
            self._tasks.pop().cancel()

    def _publish(self, change: TensorChange) -> None:
        if (change.deleted or change.version != 0) and (waiters := self._waiters.get(change.name)):
            _wake(waiters, change)
            waiters.clear()
        for feed in self._feeds_of(change.name):
            feed.publish(change)

    def _feeds_of(self, name: str) -> Iterator[Feed]:
        for length in self._prefix_lengths:
            if length <= len(name) and (feed := self._feeds.get(name[:length])):
                yield feed

    def _is_wanted(self, name: str) -> bool:
        return name in self._waiters or any(self._feeds_of(name))

    async def _scan(self, prefix: str, feed: Feed) -> None:
        after = ""
        while page := self._catalog.locations_under(prefix, after, _SLICE):
            self._tracker.track(page)
            for location in page:  # it may have been tracked already, for someone else
                if change := self._tracker.latest.get(location.name):
                    feed.publish(change)
            after = page[-1].name
            await asyncio.sleep(0)
        feed.is_scanned = True

    async def _follow_notifications(self) -> None:
        await self._notifications.wait()
        await self._catch_up()
        self._wakings += 1
        if self._wakings > _UNPAUSED_WAKINGS:
            await self._notifications.pause(_PAUSE_SECONDS)

    async def _catch_up(self) -> None:
        async with self._catching_up:
            files = self._notifications.take()
            await _in_slices(self._tracker.look, self._tracker.buffers if files is None else files)
            while page := self._catalog.locations_after(self._newest_id, _SLICE):
                self._tracker.track(new for new in page if self._is_wanted(new.name))
                self._newest_id = page[-1].id
                if len(page) < _SLICE:
                    break
                await asyncio.sleep(0)

    async def _sweep(self) -> None:
        await asyncio.sleep(SWEEP_SECONDS)
        self._wakings = 0
        await self._forget_unwanted()
        if not (self._waiters or self._feeds):
            return self._stop()
        self._notifications.start()
        await self._catch_up()
        for _ in self._trailers.steps(self._waiters):
            await asyncio.sleep(0)

    async def _forget_unwanted(self) -> None:
        """Not at once, since whoever follows a tensor is back within a moment."""
        names = [name for name, waiters in self._waiters.items() if not waiters]
        for name in names:
            del self._waiters[name]
        unread = [prefix for prefix, feed in self._feeds.items() if not feed.readers]
        for prefix in unread:
            del self._feeds[prefix]
        self._prefix_lengths -= Counter(map(len, unread))
        for feed in self._feeds.values():
            feed.forget_deletes()
        await _in_slices(self._forget_if_unwanted, self._tracker.file_of if unread else names)

    def _forget_if_unwanted(self, name: str) -> None:
        if not self._is_wanted(name):
            self._tracker.forget(name)


def _wake(
    waiters: Iterable[asyncio.Future[TensorChange | None]], change: TensorChange | None
) -> None:
    """A slice at a time, so that thousands of responses do not hold up every other request."""
    queue = list(waiters)

    def wake_from(start: int) -> None:
        for waiter in queue[start : start + _SLICE]:
            if not waiter.done():
                waiter.set_result(change)
        if start + _SLICE < len(queue):
            waiter.get_loop().call_soon(wake_from, start + _SLICE)

    wake_from(0)


async def _in_slices(work: Callable[[str], object], keys: Iterable[str]) -> None:
    for number, some in enumerate(batched(list(keys), _SLICE, strict=False)):
        if number:
            await asyncio.sleep(0)
        for key in some:
            work(key)


async def _repeat(step: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await step()
        except Exception:  # a shortage of descriptors, say; the next sweep makes up for it
            logger.exception("changes could not be looked for")
            await asyncio.sleep(SWEEP_SECONDS)

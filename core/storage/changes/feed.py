"""The changes under one prefix, for any number of readers, each at its own pace.

It keeps only the last change of each name, and a reader is only a place in that sequence. So a
slow reader skips versions, costs no memory, and holds up nobody.
"""

import asyncio
from collections import deque
from contextlib import suppress
from itertools import takewhile

from core.storage.changes.tracker import TensorChange


class Feed:
    def __init__(self) -> None:
        self.readers: set[Subscription] = set()
        self.scanning, self.is_scanned = asyncio.Lock(), False
        self.is_open = True
        self.count = 0
        self.latest: dict[str, tuple[int, TensorChange]] = {}  # with its number, and in that order
        self.changed = asyncio.Event()
        self._deletes: deque[tuple[int, TensorChange]] = deque()

    def publish(self, change: TensorChange) -> None:
        last = self.latest.get(change.name)
        if not (change.version or change.deleted) or (last and last[1] == change):
            return
        self.count += 1
        self.latest.pop(change.name, None)
        self.latest[change.name] = self.count, change
        if change.deleted:
            self._deletes.append((self.count, change))
        self.changed.set()
        self.changed.clear()

    def forget_deletes(self) -> None:
        """Those that every reader has had."""
        if not self._deletes:
            return
        slowest = min((reader.position for reader in self.readers), default=self.count)
        while self._deletes and self._deletes[0][0] <= slowest:
            _, change = delete = self._deletes.popleft()
            if self.latest.get(change.name) == delete:
                del self.latest[change.name]

    def close(self) -> None:
        self.is_open = False
        self.changed.set()


class Subscription:
    def __init__(self, feed: Feed) -> None:
        self._feed, self.position = feed, feed.count

    @property
    def is_open(self) -> bool:
        """False once the service is stopping."""
        return self._feed.is_open

    def present(self) -> list[TensorChange]:
        """Each tensor that has contents, oldest first. `next` goes on from this moment."""
        self.position = self._feed.count
        written = (change for _, change in self._feed.latest.values() if not change.deleted)
        return sorted(written, key=lambda change: change.id)

    async def next(self, seconds: float | None) -> list[TensorChange]:
        """The last change of each name since the call before; none if none comes in time."""
        feed = self._feed
        if self.position == feed.count:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await feed.changed.wait()
        newer = takewhile(lambda entry: entry[0] > self.position, reversed(feed.latest.values()))
        changes = [change for _, change in newer]
        self.position = feed.count
        return changes[::-1]

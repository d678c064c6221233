"""The kernel's word that a buffer's file was written, touched or removed: inotify(7)."""

import asyncio
import logging
from contextlib import suppress

from inotify_simple import INotify, flags

_EVENTS = flags.MODIFY | flags.ATTRIB | flags.DELETE

logger = logging.getLogger("tensorside")


class Notifications:
    """Only hints: the queue can overflow, and each user may have only so many of them."""

    def __init__(self, folder: str) -> None:
        self._folder, self._has_warned = folder, False
        self._inotify: INotify | None = None  # it is kept, since closing one takes milliseconds
        self._watch: int | None = None
        self._arrived, self._loop = asyncio.Event(), asyncio.get_running_loop()

    def start(self) -> None:
        """It may be called again, to try again."""
        if self._watch is not None:
            return
        try:
            self._inotify = self._inotify or INotify()
            self._watch = self._inotify.add_watch(self._folder, _EVENTS)
        except OSError as error:
            if not self._has_warned:
                logger.warning(
                    "writes will be noticed up to a second late, since inotify is not to be had "
                    "(%s); raise fs.inotify.max_user_instances and max_user_watches",
                    error,
                )
            self._has_warned = True
        else:
            self._listen()

    def stop(self) -> None:
        if self._inotify is not None and self._watch is not None:
            self._loop.remove_reader(self._inotify.fileno())
            with suppress(OSError):  # it has ended already if the folder was removed
                self._inotify.rm_watch(self._watch)
            self._watch = None

    def close(self) -> None:
        self.stop()
        if self._inotify is not None:
            self._inotify.close()
            self._inotify = None

    async def wait(self) -> None:
        await self._arrived.wait()

    async def pause(self, seconds: float) -> None:
        """Meanwhile the kernel merges notifications that are alike."""
        if self._inotify is not None:
            self._loop.remove_reader(self._inotify.fileno())
        await asyncio.sleep(seconds)
        self._listen()

    def take(self) -> set[str] | None:
        """The files named since the last call, or None if some were lost."""
        self._arrived.clear()
        events = self._inotify.read(timeout=0) if self._inotify else []
        if any(event.wd < 0 for event in events):
            return None
        return {event.name for event in events}

    def _listen(self) -> None:
        if self._inotify is not None and self._watch is not None:
            self._loop.add_reader(self._inotify.fileno(), self._arrived.set)

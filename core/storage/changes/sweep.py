"""Finding the buffers whose trailers have changed, with no word from their writers.

Opening a file to read its trailer takes 8 µs, too long for thousands in every second. So the
trailers' pages are mapped, and compared many at a time.
"""

import mmap
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import batched

from core.storage import disk
from core.storage.buffers.trailer import STATUS, STATUS_AT, trailer_offset
from core.storage.changes.tracker import TrackedBuffer, Tracker

MOST_MAPPED = 30_000  # a process may have 65,530 mappings
READ_IN_TURN = 2_000  # of the others, in one sweep

_LARGEST_MAPPED_BYTES = 16 << 20  # whoever unmaps a deleted file last must wait until it is freed
_GROUP = 128


class Sweep:
    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._unread: deque[str] = deque()
        self._pipe: tuple[disk.Fd, ...] = ()

    def steps(self, waited_for: Iterable[str]) -> Iterator[None]:
        """One sweep, which yields after each short step. These names are never left out."""
        tracker, room = self._tracker, MOST_MAPPED
        unmapped: dict[str, None] = {}
        for files in batched(list(tracker.buffers), _GROUP, strict=False):
            mapped = {}
            for file in files:
                if buffer := tracker.buffers.get(file):
                    if buffer.status_view is None and room > 0:
                        _map_status(buffer)
                    if buffer.status_view is None:
                        unmapped[file] = None
                    else:
                        mapped[file], room = buffer, room - 1
            if not self._are_as_reported(list(mapped.values())):
                for file in mapped:
                    tracker.look(file)
            yield
        for files in batched(self._in_turn(unmapped, waited_for), _GROUP, strict=False):
            for file in files:
                tracker.look(file)
            yield

    def _in_turn(self, files: dict[str, None], waited_for: Iterable[str]) -> set[str]:
        if len(files) <= READ_IN_TURN:
            return set(files)
        unread = self._unread = self._unread or deque(files)
        chosen = {unread.popleft() for _ in range(min(len(unread), READ_IN_TURN))}
        urgent = {*map(self._tracker.file_of.get, waited_for), *self._tracker.silently_written}
        return chosen | {file for file in urgent if file is not None and file in files}

    def _are_as_reported(self, buffers: Sequence[TrackedBuffer]) -> bool:
        """The kernel copies them for us: reading a file that was cut short would be SIGBUS."""
        reported = b"".join([buffer.status_bytes for buffer in buffers])
        views = [buffer.status_view for buffer in buffers if buffer.status_view is not None]
        if not views:
            return True
        self._pipe = self._pipe or tuple(map(disk.Fd, os.pipe()))
        try:
            count = os.writev(self._pipe[1], views)
        except OSError:
            return False
        return os.read(self._pipe[0], count) == reported


def _map_status(buffer: TrackedBuffer) -> None:
    if buffer.status is None or buffer.size_bytes > _LARGEST_MAPPED_BYTES:
        return
    status_at = trailer_offset(buffer.size_bytes) + STATUS_AT
    within = status_at % mmap.PAGESIZE
    with suppress(OSError, ValueError):  # it is damaged, which a look will find
        fd, length = disk.open_file(buffer.path, os.O_RDONLY), within + STATUS.size
        page = mmap.mmap(
            fd, length, access=mmap.ACCESS_READ, offset=status_at - within, trackfd=False
        )
        buffer.status_view = memoryview(page)[within:]

"""The last known version of each tensor that someone cares about, and finding out what differs."""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from core.errors import Damaged
from core.storage.buffers.file import peek_status
from core.storage.buffers.trailer import DELETED, STATUS, Status
from core.storage.catalog import Catalog, Location
from core.storage.folder import DataFolder

_CLOCK_STEP_SECONDS = 0.02  # two writes within it may get the same date


class TensorChange(NamedTuple):
    """`version` is 0 for a tensor with no contents yet, and None for a damaged one."""

    name: str
    id: int
    version: int | None
    deleted: bool = False


@dataclass(slots=True)
class TrackedBuffer:
    path: str
    size_bytes: int
    ids: dict[str, int] = field(default_factory=dict)  # of its tensors, by name
    status: Status | None = None  # as last reported
    status_bytes: bytes = b""  # the same, as the trailer holds it
    status_view: memoryview | None = None  # of the trailer itself, if a sweep has mapped it
    removals: int = 0  # the count at which its sub-tensors were all in the catalog
    modified: float = 0.0


class Tracker:
    """It takes no lock and maps nothing. Looking at a file that has not changed does no harm."""

    def __init__(
        self, folder: DataFolder, catalog: Catalog, report: Callable[[TensorChange], None]
    ) -> None:
        self._folder, self._catalog, self._report = folder, catalog, report
        self.latest: dict[str, TensorChange] = {}
        self.file_of: dict[str, str] = {}
        self.buffers: dict[str, TrackedBuffer] = {}
        self.silently_written: set[str] = set()  # files with a writer that touches nothing

    def refresh(self, name: str) -> None:
        """Track whichever tensor has this name now."""
        self.track(self._locate([name]))

    def track(self, locations: Iterable[Location]) -> None:
        files = {}
        for id, name, file, size_bytes in locations:
            if self.file_of.get(name) != file:
                self._leave_buffer(name)
                self.file_of[name] = file
            if file not in self.buffers:
                self.buffers[file] = TrackedBuffer(self._folder.buffer_path(file), size_bytes)
            buffer = files[file] = self.buffers[file]
            if buffer.ids.get(name) != id:
                buffer.ids[name], buffer.status, buffer.removals = id, None, 0
        for file in files:
            self.look(file)

    def forget(self, name: str) -> None:
        self._leave_buffer(name)
        self.latest.pop(name, None)

    def look(self, file: str) -> None:
        """Report what has happened to this buffer's tensors."""
        if (buffer := self.buffers.get(file)) is None:
            return
        before = buffer.status
        try:
            status = peek_status(buffer.path, buffer.size_bytes)
        except Damaged:
            status = None
        if status is not None and status == before:
            return
        self._check_date(file, bool(status and before and status.version > before.version))
        successors = []
        # The catalog is asked after the trailer, so no later version is taken for a deleted one's.
        if status is None or status.state & DELETED or status.removals != buffer.removals:
            gone = self._catalog.deleted(list(buffer.ids.values()))
            names = [name for name, id in buffer.ids.items() if id in gone]
            successors = self._locate(names)
            for name in names:
                self._leave_buffer(name)
        for name, id in buffer.ids.items():
            self._update(TensorChange(name, id, status.version if status else None))
        buffer.status = status
        if status is None:
            buffer.status_view, buffer.removals = None, 0
        else:
            buffer.status_bytes, buffer.removals = STATUS.pack(*status), status.removals
        self.track(successors)

    def _check_date(self, file: str, was_written: bool) -> None:
        """Touch the file for a writer that did not: that dates it, and tells the other workers."""
        buffer = self.buffers[file]
        with suppress(OSError):
            earlier, buffer.modified = buffer.modified, os.stat(buffer.path).st_mtime
            if was_written and earlier == buffer.modified < time.time() - _CLOCK_STEP_SECONDS:
                self.silently_written.add(file)
                os.utime(buffer.path)
                buffer.modified = os.stat(buffer.path).st_mtime

    def _locate(self, names: list[str]) -> list[Location]:
        """A name that is no longer there is reported as deleted."""
        found = []
        for name in names:
            if location := self._catalog.location(name):
                found.append(location)
            elif last := self.latest.get(name):
                self.forget(name)
                self._report(last._replace(deleted=True))
        return found

    def _update(self, change: TensorChange) -> None:
        last = self.latest.get(change.name)
        if change == last:
            return
        self.latest[change.name] = change
        # A replace goes on from the old version; after a delete, versions start again.
        if last and last.id != change.id and (change.version or 0) <= (last.version or 0):
            self._report(last._replace(deleted=True))
        self._report(change)

    def _leave_buffer(self, name: str) -> None:
        if file := self.file_of.pop(name, None):
            ids = self.buffers[file].ids
            ids.pop(name, None)
            if not ids:
                del self.buffers[file]
                self.silently_written.discard(file)

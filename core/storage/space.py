"""Keeping buffers and staged loads within the capacity, with room left to delete."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from core.errors import NoSpace
from core.storage import disk
from core.storage.catalog import Catalog
from core.storage.folder import DataFolder
from core.storage.writes.journal import Header, Journal, journal_numbers

RESERVE_BYTES = 1 << 20  # a delete writes to the catalog and to a journal before it frees anything
TIDY_SECONDS = 0.25  # how often each worker lets go of deleted buffers

_UNCOUNTED_BYTES = 8192  # of each journal, so that single elements can always be written


class Space:
    def __init__(
        self,
        folder: DataFolder,
        catalog: Catalog,
        capacity_bytes: int | None,
        reclaim: Callable[[], None],
    ) -> None:
        self.capacity_bytes = capacity_bytes
        self._folder, self._catalog, self._reclaim = folder, catalog, reclaim

    def claim(self, journal: Journal, staged_end: int, new_bytes: int, more_new_bytes: int) -> None:
        """Make sure of room to stage up to `staged_end`, and for `more_new_bytes` of buffers."""
        if not more_new_bytes and (staged_end <= _UNCOUNTED_BYTES or journal.reaches(staged_end)):
            return
        for last_try in (False, False, True):
            try:
                self._claim(journal, staged_end, new_bytes, more_new_bytes)
            except NoSpace as error:
                if last_try:
                    raise
                journal.trim()
                self._reclaim()
                if isinstance(error, _Full) and self.free_bytes() < error.needed_bytes:
                    time.sleep(TIDY_SECONDS * 0.75)  # another worker may still map a deleted buffer
            else:
                return

    def staged_bytes(self, but: Journal | None = None) -> int:
        total = 0
        for number in journal_numbers(self._folder.staging):
            if but is None or number != but.number:
                with suppress(FileNotFoundError):
                    other = Journal(self._folder.staging, number)
                    total += max(Header.read(other.fd).claim_bytes, _counted(other.size_bytes))
        return total

    def free_bytes(self) -> int:
        status = os.statvfs(self._folder.path)
        return status.f_bavail * status.f_frsize if status.f_blocks else 2**62  # 0: no set size

    def restore_reserve(self) -> None:
        """Make as much of it as there is room for."""
        with suppress(OSError):
            if os.path.getsize(self._folder.reserve) >= RESERVE_BYTES:
                return
        with suppress(OSError), disk.locked(self._folder.buffers):
            fd = disk.open_file(self._folder.reserve, os.O_RDWR | os.O_CREAT)
            size = disk.file_size(fd)
            disk.write_at(fd, bytes(max(RESERVE_BYTES - size, 0)), size)

    @contextmanager
    def reserve_given_up(self) -> Iterator[None]:
        """Meanwhile every other claim waits, or it would take the room that this has made."""
        try:
            with disk.locked(self._folder.buffers):
                disk.remove(self._folder.reserve)
                self._reclaim()
                yield
                self._catalog.shrink_log()
        finally:
            self.restore_reserve()

    def _claim(self, journal: Journal, staged_end: int, new_bytes: int, more_new: int) -> None:
        self.restore_reserve()
        size = journal.size_bytes
        if (growth := max(staged_end - size, 0) + more_new) > (free := self.free_bytes()):
            raise _Full(growth, free)
        journal.header.claim_bytes = claim = _counted(max(staged_end, size)) + new_bytes + more_new
        if self.capacity_bytes is None:
            journal.save_header()
            return
        with disk.locked(self._folder.staging):
            # Read the claims first: in the other order, a write that commits between the two
            # reads would be in neither sum.
            used = self.staged_bytes(but=journal) + self._catalog.totals()[1]
            if used + claim > self.capacity_bytes:
                raise NoSpace(
                    f"this needs {claim:,} bytes, but {used:,} of the capacity's "
                    f"{self.capacity_bytes:,} are taken (a reload needs the file's size again "
                    "while it lasts)",
                    "delete tensors, or raise {capacity}",
                )
            journal.save_header()


class _Full(NoSpace):
    def __init__(self, needed_bytes: int, free_bytes: int) -> None:
        super().__init__(
            f"this needs {needed_bytes:,} bytes, but the data folder's file system has "
            f"{free_bytes:,} free (a reload needs the file's size again while it lasts); "
            "delete tensors, or make it larger"
        )
        self.needed_bytes = needed_bytes


def _counted(journal_bytes: int) -> int:
    return max(journal_bytes - _UNCOUNTED_BYTES, 0)

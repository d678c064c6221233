"""Staging files are kept warm between writes: reused pages take data several times faster."""

import os
import threading
from contextlib import suppress

from core.storage import disk
from core.storage.writes.journal import HEADER_BYTES, Header, Journal, random_number

_MOST_IDLE = 4
_SMALL_BYTES = 1 << 20


class JournalPool:
    """An idle file is unlocked, so any worker that needs the space may remove it."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._idle: list[tuple[int, Journal]] = []
        self._guard = threading.Lock()

    def take(self, expected_bytes: int) -> Journal:
        journal = self._warm(expected_bytes) or self._new()
        journal.header, journal.end = Header(write=random_number()), HEADER_BYTES
        try:
            journal.save_header()
        except OSError:
            disk.remove(journal.path)
            journal.unlock()
            raise
        return journal

    def give_back(self, journal: Journal) -> None:
        """Its write is complete. If this fails, the next sweep finds nothing left to do."""
        with suppress(OSError):
            Header().save(journal.fd)
            with self._guard:
                self._idle.append((journal.size_bytes, journal))
                journal.unlock()
                if len(self._idle) <= _MOST_IDLE:
                    return
                _, journal = self._idle.pop(0)  # the longest unused
            if journal.try_lock():
                journal.remove()
        journal.unlock()

    def forget_removed(self) -> None:
        with self._guard:
            self._idle = [(size, j) for size, j in self._idle if os.fstat(j.fd).st_nlink]

    def _warm(self, expected_bytes: int) -> Journal | None:
        """The largest that is not far too large, since nobody can reclaim a file in use."""
        most = max(2 * expected_bytes, _SMALL_BYTES)
        with self._guard:
            fitting = [pair for pair in self._idle if pair[0] <= most]
            if not fitting:
                return None
            best = max(fitting, key=lambda pair: pair[0])
            self._idle.remove(best)
        return best[1] if best[1].try_lock() else None

    def _new(self) -> Journal:
        while not (journal := Journal(self._folder, random_number(), create=True)).try_lock():
            pass  # a sweep took it for a leftover
        disk.sync_folder(self._folder)
        return journal

"""Carrying out an intent. Its owner and, after a crash, anyone else run this same code."""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from fcntl import LOCK_EX

from core.dtypes import DTYPES
from core.errors import Damaged
from core.storage import disk
from core.storage.buffers.file import BufferFile, peek_status
from core.storage.buffers.trailer import DELETED, PENDING, WRITING, Status
from core.storage.buffers.waiting import Timeout, WouldWait
from core.storage.catalog import Catalog
from core.storage.folder import DataFolder
from core.storage.writes.intent import Copy, Intent, Step
from core.storage.writes.journal import Header, Journal, journal_numbers
from core.tensor import TensorInfo


class Recovery:
    def __init__(
        self, folder: DataFolder, catalog: Catalog, open_buffer: Callable[[str, int], BufferFile]
    ) -> None:
        self._folder, self._catalog, self._open_buffer = folder, catalog, open_buffer
        self.in_memory = disk.is_in_memory(folder.catalog + "-wal")

    def complete(self, journal: Journal, intent: Intent, timeout: Callable[[], Timeout]) -> None:
        """Finish or undo each marked buffer, and remove the dropped."""
        committed = not intent.needs_commit or self._catalog.has_commit(journal.header.write)
        left, waiting = intent.steps, None
        while True:  # in rounds, so that one neighbour's lock does not keep the others marked
            locked = []
            for step in left:
                with suppress(Damaged):
                    if not self._try_to_finish(journal, step, committed):
                        locked.append(step)
            if not locked:
                break
            left, waiting = locked, waiting or timeout()
            waiting.pause()
        self.remove_buffers([step.file for step in intent.steps if self._is_dropped(step)])
        if committed and intent.needs_commit:
            self._catalog.forget_commit(journal.header.write)

    def finish(
        self, journal: Journal, step: Step, buffer: BufferFile, fd: int, committed: bool
    ) -> int:
        """One marked buffer, whose lock `fd` holds. Doing it twice over does no harm."""
        state, version, removals, _ = buffer.status()
        state &= ~PENDING
        if committed and step.copies:
            for copy in step.copies:
                self._copy(journal, copy, buffer, copy.target(step.size_bytes))
            os.fdatasync(fd)
            version += 1
            if step.whole:
                state &= ~WRITING
        if dropped := self._is_dropped(step):
            state |= DELETED
        buffer.set_status(fd, Status(state, version, removals + step.removes_sub_tensor, 0))
        if not dropped:
            os.fdatasync(fd)
        return version

    def remove_buffers(self, files: Iterable[str]) -> None:
        if files := list(files):
            for file in files:
                self._folder.remove_buffer(file)
            disk.sync_folder(self._folder.buffers)

    def recover(self, number: int, timeout: Callable[[], Timeout]) -> bool:
        """Complete and remove a journal, unless it has an owner. Says whether it is gone."""
        try:
            journal = Journal(self._folder.staging, number)
        except FileNotFoundError:
            return True
        if not journal.try_lock():
            return False
        try:
            if journal.header.write:
                self._take_over(journal, timeout)
            journal.remove()
        finally:
            journal.unlock()
        return True

    def leftovers(self, idle_seconds: float) -> list[int]:
        """The journals that are in use, and so may have lost their owner, or are long idle."""
        found = []
        for number in journal_numbers(self._folder.staging):
            with suppress(FileNotFoundError):
                journal = Journal(self._folder.staging, number)
                idle = abs(time.time() - os.fstat(journal.fd).st_mtime)
                if idle >= idle_seconds or Header.read(journal.fd).write:
                    found.append(number)
        return found

    def _copy(self, journal: Journal, copy: Copy, buffer: BufferFile, target: TensorInfo) -> None:
        dtype = DTYPES[copy.staged_dtype]
        if copy.index_at is None:
            buffer.write(target, journal.array(copy.staged_at, target.shape, dtype), self.in_memory)
            return
        axes, points = copy.index_shape
        index = journal.array(copy.index_at, (axes, points), DTYPES["int64"])
        values = journal.array(copy.staged_at, (points, *target.shape[axes:]), dtype)
        buffer.scatter(target, index, values, self.in_memory)

    def _try_to_finish(self, journal: Journal, step: Step, committed: bool) -> bool:
        """False if its buffer has this journal's mark, and someone else holds its lock."""
        buffer = self._open_buffer(step.file, step.size_bytes)
        try:
            fd = buffer.lock(LOCK_EX, None)
        except WouldWait:
            status = peek_status(self._folder.buffer_path(step.file), step.size_bytes)
            return status.journal != journal.number
        try:
            if buffer.status().journal != journal.number:
                return True
            self.finish(journal, step, buffer, fd, committed)
        finally:
            buffer.unlock(fd)
        buffer.wake_neighbours()
        return True

    def _take_over(self, journal: Journal, timeout: Callable[[], Timeout]) -> None:
        intent = journal.read_intent()
        if journal.header.creates or intent.needs_commit or any(map(_drops, intent.steps)):
            self._catalog.fence()
        for step in intent.steps:  # the owner may have died between a write and its sync
            with suppress(FileNotFoundError):
                os.fdatasync(disk.open_file(self._folder.buffer_path(step.file)))
        self.complete(journal, intent, timeout)
        if journal.header.creates:
            prefix = journal.buffer_prefix
            made = {file for file in os.listdir(self._folder.buffers) if file.startswith(prefix)}
            self.remove_buffers(made - self._catalog.files_starting(prefix))

    def _is_dropped(self, step: Step) -> bool:
        return step.dropped_id is not None and not self._catalog.has(step.dropped_id)


def _drops(step: Step) -> bool:
    return step.dropped_id is not None or step.removes_sub_tensor

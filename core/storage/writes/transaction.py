"""The one write path: stage, record the intent, mark the buffers, commit, copy into place."""

import math
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from fcntl import LOCK_EX
from itertools import groupby
from typing import NamedTuple, Self

from core.blocks import contiguous
from core.cancellation import check_cancelled
from core.dtypes import Array
from core.errors import Busy, Damaged, TensorError, Torn
from core.loader import Payload
from core.precondition import ALWAYS, Precondition
from core.provenance import SourceObject
from core.storage import disk
from core.storage.buffers.contention import Contention
from core.storage.buffers.creation import set_first_version, write_new_buffer
from core.storage.buffers.open_tensors import Lock, OpenTensors
from core.storage.buffers.trailer import PENDING, WRITING
from core.storage.buffers.waiting import Timeout, WouldWait, is_quick
from core.storage.catalog import Catalog, Change, Overtaken
from core.storage.entry import Description, Entry, Row, State
from core.storage.folder import DataFolder
from core.storage.writes.intent import Copy, Intent, Step
from core.storage.writes.staging import Staging
from core.tensor import TensorInfo


class Unfinished(TensorError):
    """A fault came at or after the commit, so the write may count."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(
            f"the write was interrupted while it was being committed ({cause}); the service will "
            "finish it or undo it, wholly: read the version to see which"
        )


class Renewal(NamedTuple):
    """What a whole load or a registration sets anew for each of its tensors."""

    ttl_seconds: float | None = None
    sources: Mapping[str, SourceObject] | None = None  # by the tensor's name
    whole_prefix: str | None = None  # it comes to hold just these tensors, in their order


class _Change(NamedTuple):
    """What happens to one tensor that exists: a copy into it, or else it is dropped."""

    entry: Entry
    precondition: Precondition
    copy: Copy | None = None
    whole: bool = False


class Transaction:
    """Nothing shows until `commit`. Leaving the `with` block without one leaves no trace."""

    def __init__(
        self,
        folder: DataFolder,
        catalog: Catalog,
        tensors: OpenTensors,
        staging: Staging,
        timeout: Callable[[], Timeout],
    ) -> None:
        self._folder, self._catalog, self._tensors = folder, catalog, tensors
        self._staging, self._timeout = staging, timeout
        self._changes: list[_Change] = []
        self._files: list[str] = []  # made, and not in the catalog
        self._versions: dict[str, int] = {}  # by file, as they are after the commit
        self._dropped_versions: dict[str, int] = {}  # by name
        self._completed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self.close()
        disk.raise_if_shortage(error)

    def close(self) -> None:
        files, self._files = self._files, []
        try:
            if self._completed:
                self._tensors.recovery.remove_buffers(files)
        except OSError:
            self._completed = False
        self._staging.close(self._completed)

    def create(self, entry: Entry, contents: Payload | Array | None) -> Entry:
        """Make the buffer of a new tensor."""
        self._staging.claim_buffer(entry.info.size_bytes)
        journal = self._staging.journal()
        journal.announce_new_tensors()
        self._files.append(file := f"{journal.buffer_prefix}{len(self._files)}")
        fd = self._folder.create_buffer(file)
        try:
            self._versions[file] = write_new_buffer(fd, entry.info.size_bytes, contents)
        except BaseException:
            os.ftruncate(fd, 0)  # whoever keeps the exception keeps the file open
            raise
        return replace(entry, file=file)

    def create_sub_tensor(self, entry: Entry, version: int) -> None:
        """Give a name to a box in a buffer that exists, and is at this version."""
        self._staging.journal().announce_new_tensors()
        self._versions[entry.file] = version

    def overwrite(self, entry: Entry, payload: Payload, precondition: Precondition) -> int:
        """Stage new contents for some or all of a tensor. Gives their offset in the journal."""
        target = payload.target
        if not self._staging.wait and not is_quick(target):
            raise WouldWait
        staged = payload.uncast()
        staged_at = self._staging.stage(staged)
        whole = target.nbytes == target.size_bytes or (
            entry.parent is None and target.nbytes == entry.info.nbytes
        )
        copy = Copy.of(staged_at, staged.target.dtype, target)
        self._changes.append(_Change(entry, precondition, copy, whole))
        return staged_at

    def scatter(
        self,
        entry: Entry,
        target: TensorInfo,
        index: Array,
        rows: Iterable[Array],
        precondition: Precondition,
    ) -> None:
        """Stage values for points on the first axes of `target`, which is a part of the tensor.

        `index` is int64 of shape (axes, points), within bounds. `rows` gives the values in C order
        and in the tensor's dtype, of shape (points, the other axes) in all.
        """
        axes, points = index.shape
        nbytes = points * math.prod(target.shape[axes:]) * target.dtype.itemsize
        self._staging.journal(index.nbytes + nbytes)
        index_at = self._staging.stage_blocks(map(contiguous, index), index.nbytes)
        staged_at = self._staging.stage_blocks(rows, nbytes)
        copy = Copy.of(staged_at, target.dtype, target)
        copy = copy._replace(index_at=index_at, index_shape=index.shape)
        self._changes.append(_Change(entry, precondition, copy))

    def drop(self, entry: Entry, precondition: Precondition = ALWAYS) -> None:
        self._changes.append(_Change(entry, precondition))

    def staged_file(self, entry: Entry) -> str:
        """The path where the contents given for `entry` lie."""
        return self._staging.journal().path if entry.id else self._folder.buffer_path(entry.file)

    def commit(
        self, entries: list[Entry], renewal: Renewal | None = None, expired_by: float | None = None
    ) -> list[Description]:
        """Make it all happen, and describe these entries. New ones need a `renewal`.

        With `expired_by`, each dropped tensor must have expired by then, or go with its parent.
        """
        if self._files:
            disk.sync_folder(self._folder.buffers)
        dropped = [change.entry for change in self._changes if change.copy is None]
        self._changes.sort(key=_file)
        one_copy = len(entries) == len(self._changes) == 1 and not dropped
        if one_copy and renewal in (None, Renewal()):
            written = self._commit_by_mark(self._changes[0], clears_expiry=renewal is not None)
            if written is not None:
                return [written]
        if not self._staging.wait:
            raise WouldWait
        return self._commit_by_catalog(entries, dropped, renewal or Renewal(), expired_by)

    def _commit_by_mark(self, change: _Change, clears_expiry: bool) -> Description | None:
        """One buffer: the mark is the commit. None if the catalog has to change too."""
        entry, step = change.entry, _step([change])
        journal, recovery = self._staging.journal(), self._tensors.recovery
        journal.save_intent(Intent([step], needs_commit=False))
        with self._tensors.lock(self._tensors.open(entry), LOCK_EX, self._staging.wait) as lock:
            self._check(lock, [change], step)
            expires = self._catalog.row_of(entry).expires
            if clears_expiry and expires is not None:
                return None
            check_cancelled()
            self._completed = False
            try:
                self._mark(lock, step)
                version = recovery.finish(journal, step, lock.tensor.buffer, lock.fd, True)
            except OSError as error:
                raise Unfinished(error) from error
            self._completed = True
            modified = os.fstat(lock.fd).st_mtime
        lock.tensor.buffer.wake_neighbours()
        expires = self._catalog.expiry(entry, expires)
        return Description(entry, version, "ready", modified, expires)

    def _commit_by_catalog(
        self, entries: list[Entry], dropped: list[Entry], renewal: Renewal, expired_by: float | None
    ) -> list[Description]:
        journal = self._staging.journal()
        steps = [_step(changes) for changes in self._by_buffer()]
        intent = Intent(steps, needs_commit=any(step.copies for step in steps))
        if steps:
            journal.save_intent(intent)
        self._completed = False
        try:
            self._mark_all(intent)
            self._continue_versions(entries)
            now = time.time()
            rows = (self._row(entry, renewal, now) for entry in entries)
            write = journal.header.write if intent.needs_commit else None
            ids = self._change_catalog(
                Change(rows, dropped, write, renewal.whole_prefix, expired_by)
            )
        except Unfinished:
            raise
        except Exception:
            with suppress(OSError, sqlite3.Error, Busy):
                self._complete(intent)
            raise
        self._files = []
        try:
            self._complete(intent)
        except (OSError, sqlite3.Error, Busy) as error:
            raise Unfinished(error) from error
        self._tensors.forget(dropped)
        del steps[:], dropped[:], self._changes[:]  # an archive's descriptions need their room
        self._announce([entry for entry in entries if not entry.id])
        return [
            self._written(self._row(entry, renewal, now), id, now)
            for entry, id in zip(entries, ids, strict=True)
        ]

    def _mark_all(self, intent: Intent) -> None:
        """No buffer stays marked while we wait for another."""
        with Contention(self._tensors, LOCK_EX, self._timeout()) as contention:
            while True:
                try:
                    for busy in (True, False):  # the busy ones first: they have just come free
                        for changes, step in zip(self._by_buffer(), intent.steps, strict=True):
                            if contention.was_busy(changes[0].entry) == busy:
                                self._lock_and_mark(contention, changes, step)
                    return
                except WouldWait:
                    pass
                self._tensors.recovery.complete(self._staging.journal(), intent, self._timeout)
                contention.wait(change.entry for change in self._changes)

    def _lock_and_mark(self, contention: Contention, changes: list[_Change], step: Step) -> None:
        try:
            lock = contention.lock(changes[0].entry)
        except Damaged:
            if step.copies:
                raise
            for entry, precondition, _, _ in changes:  # with no trailer, it can still be deleted
                precondition.check(entry.name, entry.id, 0)
            return
        with lock:
            self._check(lock, changes, step)
            self._mark(lock, step)
        self._versions[step.file] = lock.status.version + bool(step.copies)
        for change in changes:
            if change.copy is None:
                self._dropped_versions[change.entry.name] = lock.status.version

    def _continue_versions(self, entries: list[Entry]) -> None:
        """Or a caller who saw version 1 of the old tensor could write over version 1 of the new."""
        for entry in entries:
            if previous := self._dropped_versions.pop(entry.name, 0):
                self._versions[entry.file] = previous + 1
                path = self._folder.buffer_path(entry.file)
                set_first_version(path, entry.info.size_bytes, previous + 1)

    def _row(self, entry: Entry, renewal: Renewal, now: float) -> Row:
        expires = None if renewal.ttl_seconds is None else now + renewal.ttl_seconds
        source = renewal.sources.get(entry.name) if renewal.sources else None
        return Row(entry, expires, source, self._versions[entry.file] if source else None)

    def _announce(self, added: list[Entry]) -> None:
        """Workers watch the buffers' files, whose last change came before these had names."""
        if added:
            with suppress(OSError):
                path = self._folder.buffer_path(added[-1].file)
                os.chmod(path, os.stat(path).st_mode)  # an event that leaves its time alone

    def _written(self, row: Row, id: int, now: float) -> Description:
        created, version = not row.entry.id, self._versions[row.entry.file]
        entry = replace(row.entry, id=id) if created else row.entry
        state: State = "ready" if version else "empty"
        modified, expires = self._modified(entry, now), self._catalog.expiry(entry, row.expires)
        return Description(entry, version, state, modified, expires, row.source, created)

    def _modified(self, entry: Entry, now: float) -> float:
        try:
            return os.stat(self._folder.buffer_path(entry.file)).st_mtime
        except OSError:  # someone has deleted it already
            return now

    def _change_catalog(self, change: Change) -> list[int]:
        try:
            return self._catalog.change(change)
        except sqlite3.Error as error:
            if not isinstance(disk.shortage(error), Busy):  # then it may have reached the log
                try:
                    self._catalog.fence()
                except sqlite3.Error, OSError, Busy:
                    raise Unfinished(error) from error
            raise

    def _complete(self, intent: Intent) -> None:
        self._tensors.recovery.complete(self._staging.journal(), intent, self._timeout)
        self._completed = True

    def _by_buffer(self) -> Iterator[list[_Change]]:
        return (list(changes) for _, changes in groupby(self._changes, _file))

    def _check(self, lock: Lock, changes: list[_Change], step: Step) -> None:
        """The lock vouches only for the first of the tensors in its buffer."""
        for other in changes[1:]:
            if not self._catalog.has(other.entry.id):
                raise Overtaken(other.entry.name)
        for entry, precondition, _, _ in changes:
            precondition.check(entry.name, entry.id, lock.status.version)
        if lock.status.state & WRITING and step.copies and not step.whole:
            raise torn(changes[0].entry)

    def _mark(self, lock: Lock, step: Step) -> None:
        number = self._staging.journal().number
        marked = lock.status._replace(state=lock.status.state | PENDING, journal=number)
        lock.tensor.buffer.set_status(lock.fd, marked)
        if step.copies:  # any other mark only tells running workers, whom a power cut ends too
            os.fdatasync(lock.fd)


def _file(change: _Change) -> str:
    return change.entry.file


def _step(changes: list[_Change]) -> Step:
    copies, whole, removes_sub_tensor, dropped_id = [], False, False, None
    for entry, _, copy, covers in changes:
        if copy is not None:
            copies.append(copy)
            whole |= covers
        elif entry.parent:
            removes_sub_tensor = True
        else:
            dropped_id = entry.id
    size_bytes = entry.info.size_bytes
    return Step(entry.file, size_bytes, tuple(copies), whole, removes_sub_tensor, dropped_id)


def torn(entry: Entry) -> Torn:
    whole = "its outermost parent" if entry.parent else "it"
    return Torn(
        f"a neighbour stopped in the middle of writing {entry.name}, so its contents are mixed; "
        f"load the whole of {whole} to repair it"
    )

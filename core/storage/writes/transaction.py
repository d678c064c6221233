"""The one write path: stage, record the intent, mark the buffers, commit, copy into place."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from fcntl import LOCK_EX
from itertools import groupby
from typing import NamedTuple, Self

from core.dtypes import Array
from core.errors import Busy, Conflict, Damaged, TensorError, Torn
from core.loader import Payload
from core.storage import disk
from core.storage.buffers.creation import write_new_buffer
from core.storage.buffers.open_tensors import Lock, OpenTensors
from core.storage.buffers.trailer import PENDING, WRITING
from core.storage.buffers.waiting import Timeout, WouldWait, is_quick
from core.storage.catalog import Catalog, Overtaken
from core.storage.entry import Entry, Versioned
from core.storage.folder import DataFolder
from core.storage.writes.intent import Copy, Intent, Step
from core.storage.writes.staging import Staging


class Unfinished(TensorError):
    """A fault came at or after the commit, so the write may count."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(
            f"the write was interrupted while it was being committed ({cause}); the service will "
            "finish it or undo it, wholly: read the version to see which"
        )


class _Change(NamedTuple):
    """What happens to one tensor that exists: a copy into it, or else it is dropped."""

    entry: Entry
    if_version: int | None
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
        self._added: list[Entry] = []
        self._versions: dict[str, int | None] = {}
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
        self._added.append(entry := replace(entry, file=file))
        return entry

    def create_sub_tensor(self, entry: Entry, version: int | None) -> Entry:
        """Give a name to a box in a buffer that exists, and is at this version."""
        self._staging.journal().announce_new_tensors()
        self._versions[entry.file] = version
        self._added.append(entry)
        return entry

    def overwrite(self, entry: Entry, payload: Payload, if_version: int | None) -> int:
        """Stage new contents for some or all of a tensor. Gives their offset in the journal."""
        target = payload.target
        if not self._staging.wait and not is_quick(target):
            raise WouldWait
        staged_at = self._staging.stage(staged := payload.uncast())
        whole = target.nbytes == target.size_bytes or (
            entry.parent is None and target.nbytes == entry.info.nbytes
        )
        copy = Copy.of(staged_at, staged.target.dtype, target)
        self._changes.append(_Change(entry, if_version, copy, whole))
        return staged_at

    def drop(self, entry: Entry, if_version: int | None = None) -> None:
        self._changes.append(_Change(entry, if_version))

    def staged_file(self, entry: Entry) -> str:
        """The path where the contents given for `entry` lie."""
        return self._staging.journal().path if entry.id else self._folder.buffer_path(entry.file)

    def commit(self, entries: list[Entry]) -> list[Versioned]:
        """Make it all happen, and say what became of these entries."""
        if self._files:
            disk.sync_folder(self._folder.buffers)
        self._changes.sort(key=_file)  # all mark in one order, so that no two wait for each other
        dropped = [change.entry for change in self._changes if change.copy is None]
        steps = [_step(changes) for changes in self._by_buffer()]
        if len(steps) == 1 and not dropped and not self._added:
            self._commit_by_mark(steps[0])
            return [Versioned(entry, self._versions[entry.file]) for entry in entries]
        ids = iter(self._commit_by_catalog(steps, dropped))
        self._tensors.forget(dropped)
        del steps[:], dropped[:], self._changes[:]  # an archive's answer needs their room
        return [
            Versioned(entry, self._versions.get(entry.file))
            if entry.id
            else Versioned(replace(entry, id=next(ids)), self._versions[entry.file], True)
            for entry in entries
        ]

    def _commit_by_mark(self, step: Step) -> None:
        """One buffer and no change of names: the mark is the commit, and one lock covers it all."""
        journal, recovery = self._staging.journal(), self._tensors.recovery
        journal.save_intent(Intent([step], needs_commit=False))
        with self._lock(self._changes, step) as lock:
            self._completed = False
            try:
                self._mark(lock, step)
                version = recovery.finish(journal, step, lock.tensor.buffer, lock.fd, True)
            except OSError as error:
                raise Unfinished(error) from error
        self._versions[step.file], self._completed = version, True

    def _commit_by_catalog(self, steps: list[Step], dropped: list[Entry]) -> list[int]:
        journal = self._staging.journal()
        intent = Intent(steps, needs_commit=any(step.copies for step in steps))
        if steps:
            journal.save_intent(intent)
        self._completed = False
        try:
            for changes, step in zip(self._by_buffer(), steps, strict=True):
                # A damaged tensor has no trailer to mark, and can still be deleted.
                with suppress(*[] if step.copies else [Damaged]), self._lock(changes, step) as lock:
                    self._mark(lock, step)
            ids = self._change_catalog(
                dropped, journal.header.write if intent.needs_commit else None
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
        return ids

    def _change_catalog(self, dropped: list[Entry], commit: int | None) -> list[int]:
        try:
            return self._catalog.change(self._added, dropped, commit)
        except sqlite3.Error as error:
            if not isinstance(disk.shortage(error), Busy):  # then it may have reached the log
                try:
                    self._catalog.fence()
                except sqlite3.Error:
                    raise Unfinished(error) from error
            raise

    def _complete(self, intent: Intent) -> None:
        journal = self._staging.journal()
        self._versions |= self._tensors.recovery.complete(journal, intent, self._timeout)
        self._completed = True

    def _by_buffer(self) -> Iterator[list[_Change]]:
        return (list(changes) for _, changes in groupby(self._changes, _file))

    def _lock(self, changes: list[_Change], step: Step) -> Lock:
        first, if_version, _, _ = changes[0]
        lock = self._tensors.lock(self._tensors.open(first), LOCK_EX, self._staging.wait)
        try:
            for other in changes[1:]:
                if not self._catalog.has(other.entry.id):
                    raise Overtaken(other.entry.name)
            check_version(first.name, lock.status.version, if_version)
            if lock.status.state & WRITING and step.copies and not step.whole:
                raise torn(first)
        except BaseException:
            lock.release()
            raise
        return lock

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


def check_version(name: str, version: int, if_version: int | None) -> None:
    if if_version not in (None, version):
        raise Conflict(
            f"{name} is at version {version}, not if_version={if_version}; read it again first"
        )


def torn(entry: Entry) -> Torn:
    whole = "its outermost parent" if entry.parent else "it"
    return Torn(
        f"a neighbour stopped in the middle of writing {entry.name}, so its contents are mixed; "
        f"load the whole of {whole} to repair it"
    )

"""`Store`: all that can be done with a data folder. Any number of processes may share one."""

import logging
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from fcntl import LOCK_SH
from functools import partial
from typing import Self

from core.definition import Padding, sub_tensor
from core.dtypes import Array, as_bytes
from core.errors import Busy, Conflict, Damaged, InvalidRequest, NoSpace, NotLoaded, ReadOnly
from core.formats.array_file import ArrayFile
from core.formats.stream import Stream
from core.layout import named
from core.limits import Limits
from core.loader import LoadOptions, Payload
from core.reader import Reader, check_writable
from core.selection import Selection
from core.storage import disk
from core.storage.buffers.file import peek_status
from core.storage.buffers.open_tensors import Lock, OpenTensors
from core.storage.buffers.trailer import DELETED, PENDING, WRITING, Status
from core.storage.buffers.waiting import Timeout, WouldWait
from core.storage.catalog import Catalog, Overtaken, check_format
from core.storage.entry import Entry, Parent, Versioned, check_name
from core.storage.folder import DataFolder
from core.storage.space import Space
from core.storage.writes.journal_pool import JournalPool
from core.storage.writes.loading import Load, Loading
from core.storage.writes.staging import Staging
from core.storage.writes.transaction import Transaction, torn
from core.tensor import TensorInfo
from core.values import Number, element

WARM_SECONDS = 15.0  # how long an idle staging file is kept

_DELETE_BATCH = 64  # what the reserve has room for
_SWEEP_TIMEOUT_SECONDS = 0.05

logger = logging.getLogger("tensorside")


class Store:
    """Methods may block, for a lock or for the disk. With `wait=False` they raise `WouldWait`."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        capacity_bytes: int | None = None,
        limits: Limits | None = None,
        group: int | None = None,
    ) -> None:
        self.limits = limits or Limits()
        self.folder = DataFolder(path, group)
        self.on_lock_wait: Callable[[float, bool], None] = lambda seconds, first: None
        os.makedirs(self.folder.path, 0o700, exist_ok=True)
        self.catalog = self._open_catalog()
        self.space = Space(self.folder, self.catalog, capacity_bytes, lambda: self.tidy(0))
        self._tensors = OpenTensors(self.folder, self.catalog, self._timeout)
        self._journals = JournalPool(self.folder.staging)
        self._changes_seen = -1
        self.in_memory = self._tensors.recovery.in_memory
        self.tidy(0)
        self.space.restore_reserve()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.tidy(0)
        self._tensors.close()
        self.catalog.close()

    def tidy(self, idle_seconds: float = WARM_SECONDS) -> None:
        """Finish what dead workers left, and let go of what nobody needs. Call it often."""
        recovery = self._tensors.recovery
        for number in recovery.leftovers(idle_seconds):
            try:
                recovery.recover(number, lambda: self._timeout(_SWEEP_TIMEOUT_SECONDS))
            except Busy:
                continue
            except (OSError, sqlite3.Error) as error:
                logger.warning("staging file %016x cannot be recovered yet: %s", number, error)
        self._journals.forget_removed()
        if (changes := self.catalog.totals()[2]) != self._changes_seen:
            self._changes_seen = changes
            self._tensors.forget_deleted()

    # Names

    def register(
        self, name: str, info: TensorInfo, padding: Padding | None = None, fill: Array | None = None
    ) -> Versioned:
        """`padding` is only kept for the descriptor; `fill` is one element of the dtype."""
        self.limits.check_tensor(info.shape, info.dtype.itemsize, info.size_bytes)
        entry = Entry(replace(info, name=check_name(name)), padding, read_only=info.may_overlap)

        def create() -> Versioned:
            with self._begin() as transaction:
                return transaction.commit([transaction.create(entry, fill)])[0]

        return _retry_if_overtaken(lambda: self._registered_already(entry) or create())

    def register_sub_tensor(
        self, name: str, parent: str, origin: Sequence[int], shape: Sequence[int]
    ) -> Versioned:
        def attempt() -> Versioned:
            outer, version, _ = self.describe(parent)
            info = sub_tensor(outer.info, origin, shape, check_name(name))
            box = Parent(outer.id, outer.name, tuple(origin))
            entry = Entry(info, None, box, outer.read_only, outer.file)
            if existing := self._registered_already(entry):
                return existing
            with self._begin() as transaction:
                return transaction.commit([transaction.create_sub_tensor(entry, version)])[0]

        return _retry_if_overtaken(attempt)

    def describe(self, name: str, wait: bool = True) -> Versioned:
        return _retry_if_overtaken(lambda: self._versioned(self._tensors.entry(name), wait))

    def page(
        self, prefix: str = "", after: str = "", limit: int = 1000
    ) -> tuple[list[Versioned], str | None]:
        """Tensors by name, and the name to go on after if there are more."""
        entries, found = self.catalog.page(prefix, after, limit + 1), []
        for entry in entries[:limit]:
            try:
                found.append(Versioned(entry, self._peek(entry).version))
            except Damaged:
                found.append(Versioned(entry, None))
            except Overtaken:
                continue
        return found, entries[limit - 1].name if len(entries) > limit else None

    def delete(self, name: str) -> None:
        self._delete(lambda: [self._tensors.entry(name)])

    def delete_prefix(self, prefix: str) -> int:
        if not prefix:
            raise InvalidRequest("an empty prefix would delete every tensor; give a prefix")
        ids = self.catalog.deletable_ids(prefix)
        batches = (
            ids[start : start + _DELETE_BATCH] for start in range(0, len(ids), _DELETE_BATCH)
        )
        return sum(self._delete(partial(self.catalog.with_ids, batch)) for batch in batches)

    # Writes

    def load(
        self, name: str, file: ArrayFile, options: LoadOptions, wait: bool = True
    ) -> Versioned:
        loading = Loading(
            self._tensors.find, self.limits, partial(self._begin, wait=wait), many=False
        )
        return loading.run([Load(name, file, options)])[0]

    def load_many(self, loads: Iterable[Load], expected_bytes: int = 0) -> list[Versioned]:
        begin = partial(self._begin, expected_bytes)
        return Loading(self._tensors.find, self.limits, begin, many=True).run(loads)

    def write_buffer(
        self, name: str, stream: Stream, if_version: int | None = None, wait: bool = True
    ) -> Versioned:
        entry = self._tensors.entry(name)
        if entry.parent is not None:
            raise ReadOnly(
                f"{name} shares the buffer of {entry.parent.name}; write that one's buffer, "
                "or load a .npy into this one"
            )
        return self._overwrite(entry, entry.info.whole_buffer(), stream, if_version, wait)

    def write_element(
        self,
        name: str,
        selection: Selection,
        value: object,
        *,
        layout: str | None = None,
        if_version: int | None = None,
        wait: bool = True,
    ) -> tuple[Number, Versioned]:
        """Gives the value as it is now stored."""

        def attempt() -> tuple[Number, Versioned]:
            entry = self._tensors.entry(name)
            target = entry.info.select(selection.point(named(entry.info, layout)))
            check_writable(entry.info, entry.read_only)
            stored = element(value, target.dtype)
            stream = Stream.of(bytes(as_bytes(stored)))
            return stored.item(), self._overwrite(entry, target, stream, if_version, wait)

        return _retry_if_overtaken(attempt)

    def scratch(self, wait: bool = True) -> Staging:
        """Room for a large body or answer, outside the heap."""
        return Staging(self._journals, self.space, self.in_memory, 0, wait)

    # Reads

    def read(self, name: str, wait: bool = True) -> Lock:
        """One whole version, for as long as the lock is held: `lock.tensor.reader` reads it."""
        lock = self._tensors.lock_name(name, LOCK_SH, wait)
        if lock.status.state or not lock.status.version:
            lock.release()
            if lock.status.state & WRITING:
                raise torn(lock.tensor.entry)
            raise NotLoaded(f"nothing has been written to {name} yet", "fill it with {load}")
        return lock

    def read_again(self, earlier: Lock, wait: bool = True) -> Lock:
        """The same version once more, after its lock was released."""
        lock = self._tensors.lock(earlier.tensor, LOCK_SH, wait)
        if lock.status.state or lock.status.version != earlier.status.version:
            lock.release()
            raise Conflict(f"{lock.tensor.entry.name} was written to meanwhile; read it again")
        return lock

    @contextmanager
    def read_pair(self, name: str, other: str) -> Iterator[tuple[Lock, Reader]]:
        """Two tensors at one moment: the lock of the first, and a reader of the second."""
        while True:
            ours, theirs = self._tensors.entry(name), self._tensors.entry(other)
            with ExitStack() as stack:
                # One lock for each buffer, in the order in which writers mark them.
                by_file = {theirs.file: theirs, ours.file: ours}
                locks = {
                    f: stack.enter_context(self.read(by_file[f].name)) for f in sorted(by_file)
                }
                if not self.catalog.deleted([ours.id, theirs.id]):
                    yield (
                        locks[ours.file],
                        Reader(theirs.info, locks[theirs.file].tensor.buffer.map),
                    )
                    return

    def _open_catalog(self) -> Catalog:
        def attempt() -> Catalog:
            check_format(self.folder.catalog)
            self.folder.prepare()
            with disk.locked(self.folder.staging):
                return Catalog(self.folder.catalog, self.limits.lock_seconds)

        try:
            return attempt()
        except (NoSpace, OSError, sqlite3.Error) as error:
            if not isinstance(disk.shortage(error) or error, NoSpace):
                raise
            disk.remove(self.folder.reserve)
            return attempt()

    def _timeout(self, seconds: float | None = None) -> Timeout:
        return Timeout(seconds or self.limits.lock_seconds, self.on_lock_wait)

    def _begin(self, expected_bytes: int = 0, wait: bool = True) -> Transaction:
        if not (wait or self.in_memory):
            raise WouldWait
        staging = Staging(self._journals, self.space, self.in_memory, expected_bytes, wait)
        return Transaction(self.folder, self.catalog, self._tensors, staging, self._timeout)

    def _overwrite(
        self, entry: Entry, target: TensorInfo, stream: Stream, if_version: int | None, wait: bool
    ) -> Versioned:
        file = ArrayFile(target.dtype, target.shape, False, stream)
        file.check_size()
        with self._begin(wait=wait) as transaction:
            transaction.overwrite(entry, Payload(file, target.dtype, target), if_version)
            return transaction.commit([entry])[0]

    def _delete(self, find: Callable[[], list[Entry]]) -> int:
        def attempt() -> int:
            with self._begin() as transaction:
                for entry in (entries := find()):
                    transaction.drop(entry)
                transaction.commit([])
            return len(entries)

        with suppress(NoSpace):
            return _retry_if_overtaken(attempt)
        with self.space.reserve_given_up():
            return _retry_if_overtaken(attempt)

    def _peek(self, entry: Entry) -> Status:
        try:
            return peek_status(self.folder.buffer_path(entry.file), entry.info.size_bytes)
        except Damaged as error:
            raise self._tensors.explain(entry, error) from None

    def _versioned(self, entry: Entry, wait: bool) -> Versioned:
        """Only a write of the service is waited for: a neighbour's lock does not hold this up."""
        if (status := self._peek(entry)).state & (PENDING | DELETED):
            with self._tensors.lock(self._tensors.open(entry), LOCK_SH, wait) as lock:
                status = lock.status
        return Versioned(entry, status.version)

    def _registered_already(self, wanted: Entry) -> Versioned | None:
        entry = self.catalog.find(wanted.name)
        if entry is not None and (entry.info, entry.parent) != (wanted.info, wanted.parent):
            raise Conflict(
                f"{entry.name} is registered already, with {_difference(entry, wanted)}; "
                "delete it first, or choose another name"
            )
        return None if entry is None else self._versioned(entry, wait=True)


def _retry_if_overtaken[T](attempt: Callable[[], T]) -> T:
    """Start over whenever another request got there first. Each time, one of them has succeeded."""
    while True:
        with suppress(Overtaken):
            return attempt()


def _difference(entry: Entry, wanted: Entry) -> str:
    if entry.parent != wanted.parent:
        return "another parent or origin"
    for field in ("dtype", "shape", "layout", "strides_bytes", "offset_bytes", "size_bytes"):
        if (has := getattr(entry.info, field)) != (asked := getattr(wanted.info, field)):
            return f"{field.removesuffix('_bytes')} {has} and not {asked}"
    return "another quantization"

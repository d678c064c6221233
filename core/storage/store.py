"""`Store`: an open data folder. Any number of processes may share one."""

import logging
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from fcntl import LOCK_SH
from functools import partial
from itertools import batched
from typing import Self

from core.definition import Padding, sub_tensor
from core.dtypes import Array
from core.errors import Busy, Conflict, Damaged, InUse, InvalidRequest, NoSpace, NotLoaded
from core.limits import Limits
from core.precondition import ALWAYS, Precondition
from core.storage import disk
from core.storage.buffers.contention import Contention
from core.storage.buffers.file import inspect, peek_status
from core.storage.buffers.open_tensors import Lock, OpenTensors
from core.storage.buffers.trailer import DELETED, PENDING, WRITING, Status
from core.storage.buffers.waiting import Timeout, WouldWait
from core.storage.catalog import Catalog, Listed, Overtaken
from core.storage.entry import Description, Entry, LocatedStamp, Parent, Row, State, check_name
from core.storage.folder import DataFolder
from core.storage.schema import check_format
from core.storage.space import Space
from core.storage.writes.journal_pool import JournalPool
from core.storage.writes.loading import Batch, Load, Loading
from core.storage.writes.staging import Staging
from core.storage.writes.transaction import Renewal, Transaction, torn
from core.tensor import TensorInfo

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
        self.tensors = OpenTensors(self.folder, self.catalog, self._timeout)
        self._journals = JournalPool(self.folder.staging)
        self._changes_seen = -1
        self.in_memory = self.tensors.recovery.in_memory
        self.tidy(0)
        self.space.restore_reserve()
        self._restore_shm_names()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with suppress(Busy, FileNotFoundError):  # a folder in its place is not ours to tidy
            self.folder.check_in_place()
            self.tidy(0)
        self.tensors.close()
        self.catalog.close()

    def tidy(self, idle_seconds: float = WARM_SECONDS) -> None:
        """Finish what dead workers left, and let go of what nobody needs. Call it often."""
        recovery = self.tensors.recovery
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
            self.tensors.forget_deleted()

    # Describing

    def describe(self, name: str, wait: bool = True) -> Description:
        """Only a write of the service is waited for: a neighbour's lock does not hold this up."""

        def attempt() -> Description:
            entry = self.tensors.entry(name)
            description, flags = self._description(self.catalog.row_of(entry))
            if flags & (PENDING | DELETED):
                with self.tensors.lock(self.tensors.open(entry), LOCK_SH, wait):
                    description, _ = self._description(self.catalog.row_of(entry))
            return description

        return retry_if_overtaken(attempt)

    def descriptions(self, listing: Iterable[Listed]) -> Iterator[Description]:
        """Of those that still exist. It waits for nothing."""
        for row in self.catalog.rows(listing):
            try:
                yield self._description(row)[0]
            except Damaged:
                yield Description(row.entry, None, "damaged", None, row.expires)
            except Overtaken:
                continue

    # Registering and deleting

    def register(
        self,
        name: str,
        info: TensorInfo,
        padding: Padding | None = None,
        fill: Array | None = None,
        *,
        precondition: Precondition = ALWAYS,
        ttl_seconds: float | None = None,
    ) -> Description:
        """`padding` is kept for the descriptor and for a replace; `fill` is one element."""
        self.limits.check_tensor(info.shape, info.dtype.itemsize, info.size_bytes)
        entry = Entry(replace(info, name=check_name(name)), padding, read_only=info.may_overlap)

        def attempt() -> Description:
            if existing := self._registered_already(entry, precondition, ttl_seconds):
                return existing
            with self.begin() as transaction:
                created = transaction.create(entry, fill)
                return transaction.commit([created], Renewal(ttl_seconds))[0]

        return retry_if_overtaken(attempt)

    def register_sub_tensor(
        self,
        name: str,
        parent: str,
        origin: Sequence[int],
        shape: Sequence[int],
        *,
        precondition: Precondition = ALWAYS,
        ttl_seconds: float | None = None,
    ) -> Description:
        def attempt() -> Description:
            described = self.describe(parent)
            outer = described.entry
            info = sub_tensor(outer.info, origin, shape, check_name(name))
            box = Parent(outer.id, outer.name, tuple(origin))
            entry = Entry(info, None, box, outer.read_only, outer.file)
            if existing := self._registered_already(entry, precondition, ttl_seconds):
                return existing
            with self.begin() as transaction:
                transaction.create_sub_tensor(entry, described.version or 0)
                (added,) = transaction.commit([entry], Renewal(ttl_seconds))
            return added._replace(state=described.state)

        return retry_if_overtaken(attempt)

    def delete(self, name: str, precondition: Precondition = ALWAYS) -> None:
        self._delete(lambda: [self.tensors.entry(name)], precondition)

    def delete_prefix(self, prefix: str) -> int:
        if not prefix:
            raise InvalidRequest("an empty prefix would delete every tensor; give a prefix")
        batches = batched(self.catalog.deletable_ids(prefix), _DELETE_BATCH, strict=False)
        return sum(self._delete(partial(self.catalog.with_ids, batch)) for batch in batches)

    def delete_expired(self) -> None:
        """Call it often. A tensor that is locked, or is loaded anew meanwhile, stays for now."""
        now = time.time()

        def expire(ids: Sequence[int]) -> None:
            if family := self.catalog.with_sub_tensors(ids):
                with self.begin(lock_seconds=_SWEEP_TIMEOUT_SECONDS) as transaction:
                    for entry in family:
                        transaction.drop(entry)
                    transaction.commit([], expired_by=now)

        for batch in batched(self.catalog.expired_ids(now), _DELETE_BATCH, strict=False):
            with suppress(Overtaken, InUse, Busy):
                self._even_if_full(partial(expire, batch))
                continue
            for id in batch:  # so that one which must stay keeps no other
                with suppress(Overtaken, InUse, Busy):
                    self._even_if_full(partial(expire, [id]))

    # Writing

    def begin(
        self, expected_bytes: int = 0, wait: bool = True, lock_seconds: float | None = None
    ) -> Transaction:
        if not (wait or self.in_memory):
            raise WouldWait
        self.folder.check_in_place()
        staging = Staging(self._journals, self.space, self.in_memory, expected_bytes, wait)
        timeout = partial(self._timeout, lock_seconds)
        return Transaction(self.folder, self.catalog, self.tensors, staging, timeout)

    def load(self, load: Load, ttl_seconds: float | None = None, wait: bool = True) -> Description:
        return self._loading(Batch(ttl_seconds), wait, names_members=False).run([load])[0]

    def load_many(self, loads: Iterable[Load], batch: Batch) -> list[Description]:
        return self._loading(batch, wait=True, names_members=True).run(loads)

    def scratch(self, wait: bool = True) -> Staging:
        """Room for a large body or result, outside the heap."""
        return Staging(self._journals, self.space, self.in_memory, 0, wait)

    # Reading

    def read(self, name: str, wait: bool = True, precondition: Precondition = ALWAYS) -> Lock:
        """One whole version, for as long as the lock is held: `lock.tensor.reader` reads it."""
        lock = self.tensors.lock_name(name, LOCK_SH, wait)
        if precondition is not ALWAYS:
            with ExitStack() as on_error:
                on_error.enter_context(lock)
                precondition.check(name, *lock.stamp)
                on_error.pop_all()
        return readable(lock) if lock.status.state or not lock.status.version else lock

    def read_again(self, earlier: Lock, wait: bool = True) -> Lock:
        """The same version once more, after its lock was released."""
        lock = self.tensors.lock(earlier.tensor, LOCK_SH, wait)
        if lock.status.state or lock.status.version != earlier.status.version:
            lock.release()
            raise Conflict(f"{lock.tensor.entry.name} was written to meanwhile; read it again")
        return lock

    def is_still_at(self, stamp: LocatedStamp) -> bool:
        """Whether no write or delete has begun since that version. It waits for nothing."""
        try:
            status = peek_status(self.folder.buffer_path(stamp.file), stamp.size_bytes)
        except Damaged:
            return False
        return status.version == stamp.version and not status.state

    @contextmanager
    def read_together(self, names: Sequence[str]) -> Iterator[list[Lock]]:
        """Several tensors at one moment. No lock is kept while another is waited for."""
        locks = retry_if_overtaken(lambda: self._lock_all(names))
        try:
            yield [readable(lock) for lock in locks]
        finally:
            for lock in locks:
                lock.release()

    def _lock_all(self, names: Sequence[str]) -> list[Lock]:
        if len(names) == 1:  # it can simply wait its turn, which takes half the time
            return [self.tensors.lock_name(names[0], LOCK_SH, wait=True)]
        entries = [self.tensors.entry(name) for name in names]
        with Contention(self.tensors, LOCK_SH, self._timeout()) as contention:
            while True:
                with suppress(WouldWait), ExitStack() as taken:
                    locks = [taken.enter_context(contention.lock(entry)) for entry in entries]
                    taken.pop_all()
                    return locks
                contention.wait(entries)

    def _open_catalog(self) -> Catalog:
        def attempt() -> Catalog:
            check_format(self.folder.catalog)
            self.folder.prepare()
            with disk.locked(self.folder.staging):
                return Catalog(self.folder.catalog, self.limits.lock_seconds, self._timeout)

        try:
            return attempt()
        except (NoSpace, OSError, sqlite3.Error) as error:
            if not isinstance(disk.shortage(error) or error, NoSpace):
                raise
            disk.remove(self.folder.reserve)
            return attempt()

    def _restore_shm_names(self) -> None:
        """The newest file's name is made last, so that one look at it tells whether all are."""
        newest = self.catalog.newest_file()
        if newest is None:
            self.folder.record_origin()
        elif self.folder.lacks_shm_name(newest):
            others = self.catalog.files_starting("") - {newest}
            self.folder.restore_shm_names([*others, newest])

    def _timeout(self, seconds: float | None = None) -> Timeout:
        return Timeout(seconds or self.limits.lock_seconds, self.on_lock_wait)

    def _loading(self, batch: Batch, wait: bool, names_members: bool) -> Loading:
        begin = partial(self.begin, batch.expected_bytes, wait)
        return Loading(
            self.tensors.find, self.catalog, self.limits, begin, batch, names_members=names_members
        )

    def _delete(self, find: Callable[[], list[Entry]], precondition: Precondition = ALWAYS) -> int:
        def attempt() -> int:
            with self.begin() as transaction:
                entries = find()
                for entry in entries:
                    transaction.drop(entry, precondition)
                transaction.commit([])
            return len(entries)

        return self._even_if_full(partial(retry_if_overtaken, attempt))

    def _even_if_full[T](self, delete: Callable[[], T]) -> T:
        with suppress(NoSpace):
            return delete()
        with self.space.reserve_given_up():
            return delete()

    def _description(self, row: Row) -> tuple[Description, int]:
        """With the flags of the trailer."""
        entry = row.entry
        try:
            status, modified = inspect(self.folder.buffer_path(entry.file), entry.info.size_bytes)
        except Damaged as error:
            raise self.tensors.explain(entry, error) from None
        state = state_of(status)
        expires = self.catalog.expiry(entry, row.expires)
        source = row.source if row.source_version == status.version and state == "ready" else None
        return Description(entry, status.version, state, modified, expires, source), status.state

    def _registered_already(
        self, wanted: Entry, precondition: Precondition, ttl_seconds: float | None
    ) -> Description | None:
        entry = self.catalog.find(wanted.name)
        precondition.check_identity(wanted.name, entry.id if entry else None)
        if entry is None:
            return None
        if (entry.info, entry.parent) != (wanted.info, wanted.parent):
            raise Conflict(
                f"{entry.name} is registered already, with {_difference(entry, wanted)}; "
                "delete it first, or choose another name"
            )
        if ttl_seconds is not None:
            self.catalog.set_expiry(entry, time.time() + ttl_seconds)
        description, _ = self._description(self.catalog.row_of(entry))
        return description


def retry_if_overtaken[T](attempt: Callable[[], T]) -> T:
    """Start over whenever another request got there first. Each time, one of them has succeeded."""
    while True:
        with suppress(Overtaken):
            return attempt()


def state_of(status: Status) -> State:
    """For a status from `inspect`, which leaves `WRITING` set only if the writer has gone."""
    if status.state & WRITING:
        return "torn"
    return "ready" if status.version else "empty"


def readable(lock: Lock) -> Lock:
    entry = lock.tensor.entry
    if lock.status.state & WRITING:
        lock.release()
        raise torn(entry)
    if not lock.status.version:
        lock.release()
        raise NotLoaded(f"nothing has been written to {entry.name} yet", "fill it with {load}")
    return lock


def _difference(entry: Entry, wanted: Entry) -> str:
    if entry.parent != wanted.parent:
        return "another parent or origin"
    for field in ("dtype", "shape", "layout", "strides_bytes", "offset_bytes", "size_bytes"):
        if (has := getattr(entry.info, field)) != (asked := getattr(wanted.info, field)):
            return f"{field.removesuffix('_bytes')} {has} and not {asked}"
    return "another quantization"

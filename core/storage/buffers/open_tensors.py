"""The tensors that this worker has mapped, and the one way to lock any of them.

Nothing here needs to be told of another worker's delete: a write marks a buffer before it changes
the catalog, so whoever holds the lock and sees a clean trailer has the current tensor.
"""

import os
import resource
import threading
from collections.abc import Callable
from typing import Self
from weakref import WeakValueDictionary

from core.cancellation import check_cancelled
from core.errors import Damaged, NotFound, TensorError
from core.reader import Reader
from core.storage import disk
from core.storage.buffers.file import BufferFile
from core.storage.buffers.trailer import DELETED, PENDING, WRITING, Status
from core.storage.buffers.waiting import Timeout, WouldWait
from core.storage.catalog import Catalog, Overtaken
from core.storage.entry import Entry, Stamp, check_name
from core.storage.folder import DataFolder
from core.storage.writes.journal import journal_path
from core.storage.writes.recovery import Recovery

_MOST_OPEN = 4096
_DESCRIPTORS_EACH = 8  # two of its own, and three quarters of the limit for everything else


class OpenTensor:
    __slots__ = ("buffer", "entry", "reader", "removals")

    def __init__(self, entry: Entry, buffer: BufferFile) -> None:
        self.entry, self.buffer = entry, buffer
        self.reader = Reader(entry.info, buffer.map)
        self.removals = -1  # the trailer's count when a sub-tensor was last seen in the catalog


class Lock:
    """A tensor with its buffer locked, and no write of the service unfinished."""

    __slots__ = ("fd", "held", "status", "tensor")

    def __init__(self, tensor: OpenTensor, fd: disk.Fd, status: Status) -> None:
        self.tensor, self.fd, self.status, self.held = tensor, fd, status, True

    def release(self, *_: object) -> None:
        if self.held:
            self.held = False
            self.tensor.buffer.unlock(self.fd)

    @property
    def stamp(self) -> Stamp:
        return Stamp(self.tensor.entry.id, self.status.version)

    def __enter__(self) -> Self:
        return self

    __exit__ = release


class OpenTensors:
    def __init__(
        self, folder: DataFolder, catalog: Catalog, timeout: Callable[[], Timeout]
    ) -> None:
        self._folder, self._catalog, self._timeout = folder, catalog, timeout
        self._most = min(
            _MOST_OPEN, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // _DESCRIPTORS_EACH
        )
        self._by_name: dict[str, OpenTensor] = {}
        self._buffers: WeakValueDictionary[str, BufferFile] = WeakValueDictionary()
        self._guard = threading.Lock()
        self.recovery = Recovery(folder, catalog, self.buffer)

    def find(self, name: str) -> Entry | None:
        """The tensor that has this name now."""
        tensor = self._by_name.get(name)
        if tensor is not None and tensor.entry.parent is None and tensor.buffer.is_clean():
            return tensor.entry
        return self._catalog.find(name)

    def entry(self, name: str) -> Entry:
        if entry := self.find(check_name(name)):
            return entry
        raise NotFound(f"no tensor is named {name}", "register or load it, or see {list_tensors}")

    def lock_name(self, name: str, mode: int, wait: bool) -> Lock:
        """Lock whichever tensor has this name."""
        while True:
            try:
                return self.lock(self._by_name.get(name) or self.open(self.entry(name)), mode, wait)
            except Overtaken:
                continue

    def lock(self, tensor: OpenTensor, mode: int, wait: bool) -> Lock:
        """Lock this very tensor, or raise `Overtaken`."""
        return self.lock_within(tensor, mode, self._timeout() if wait else None)

    def lock_within(self, tensor: OpenTensor, mode: int, timeout: Timeout | None) -> Lock:
        buffer = tensor.buffer
        while True:
            try:
                fd = buffer.lock(mode, timeout)
            except Damaged as error:
                raise self.explain(tensor.entry, error) from None
            lock = Lock(tensor, fd, status := buffer.status())
            if not status.state and (
                tensor.entry.parent is None or tensor.removals == status.removals
            ):
                return lock
            try:
                if timeout is None and status.state & (PENDING | DELETED):
                    raise WouldWait  # letting go of a large deleted buffer takes a while too
                if not status.state & PENDING:
                    self._check_exists(tensor, status)
                    return lock
                self._tear_if_lost(lock)
            except BaseException:
                lock.release()
                raise
            lock.release()
            if not self.recovery.recover(status.journal, self._timeout) and timeout:
                check_cancelled()
                timeout.pause()

    def open(self, entry: Entry) -> OpenTensor:
        tensor = self._by_name.get(entry.name)
        if tensor is not None and tensor.entry.id == entry.id:
            return tensor
        try:
            tensor = OpenTensor(entry, self.buffer(entry.file, entry.info.size_bytes))
        except Damaged as error:
            raise self.explain(entry, error) from None
        with self._guard:
            self._by_name[entry.name] = tensor
            if len(self._by_name) > self._most:
                del self._by_name[next(iter(self._by_name))]
        return tensor

    def buffer(self, file: str, size_bytes: int) -> BufferFile:
        buffer = self._buffers.get(file)
        if buffer is None:
            buffer = self._buffers[file] = BufferFile(self._folder.buffer_path(file), size_bytes)
        return buffer

    def explain(self, entry: Entry, fault: Damaged) -> TensorError:
        """A file that is gone is no fault if its tensor is gone too."""
        self.forget([entry])
        if not self._catalog.has(entry.id):
            return Overtaken(entry.name)
        self._folder.check_in_place()
        path = self._folder.buffer_path(entry.file)
        return Damaged(f"{entry.name}'s file {path} {fault}; delete the tensor and load it again")

    def forget(self, entries: list[Entry]) -> None:
        with self._guard:
            forgotten = [self._by_name.pop(entry.name, None) for entry in entries]
        del forgotten  # unmapping a large buffer takes a while, so not under the guard

    def forget_deleted(self) -> None:
        with self._guard:
            entries = [tensor.entry for tensor in self._by_name.values()]
        deleted = self._catalog.deleted([entry.id for entry in entries])
        self.forget([entry for entry in entries if entry.id in deleted])

    def close(self) -> None:
        with self._guard:
            self._by_name.clear()

    def _check_exists(self, tensor: OpenTensor, status: Status) -> None:
        unsure = status.state or tensor.removals != status.removals
        if status.state & DELETED or (unsure and not self._catalog.has(tensor.entry.id)):
            raise self.explain(tensor.entry, Damaged("is marked as deleted"))
        tensor.removals = status.removals

    def _tear_if_lost(self, lock: Lock) -> None:
        """If someone removed the journal of an unfinished write, nobody can vouch for the data."""
        if not os.path.exists(journal_path(self._folder.staging, lock.status.journal)):
            torn = lock.status._replace(state=lock.status.state & ~PENDING | WRITING, journal=0)
            lock.tensor.buffer.set_status(lock.fd, torn)

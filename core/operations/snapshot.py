"""The tensors under a prefix at one moment, staged as a .safetensors file.

Locking them all while they are copied would keep writers waiting, and take descriptors for each.
So they are copied one by one, and then looked at again: if none has changed, the copies all held
when the names were listed. Only those that keep changing are locked together, and copied last.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from core.blocks import blocks, contiguous
from core.cancellation import check_cancelled
from core.dtypes import Array
from core.errors import Busy, NotFound, quoted
from core.formats.member import check_member_count
from core.formats.safetensors_header import check_storable, format_header
from core.memory import reserve_memory
from core.reader import Reader
from core.storage import Store
from core.storage.buffers.open_tensors import Lock
from core.storage.entry import Entry
from core.storage.writes.staging import Staging

_BLOCK_BYTES = 4 << 20
_BYTES_A_TENSOR = 1500  # its definition, and its entries in the header
_MOST_ROUNDS = 64


class _Copy(NamedTuple):
    entry: Entry
    version: int
    offset: int  # in the scratch space


def stage_archive(store: Store, prefix: str, scratch: Staging) -> list[memoryview]:
    """The file is these parts, end to end. They last as long as the scratch space.

    Members are named without the prefix, and keep their order, layouts and quantization.
    """
    journal = scratch.journal(store.catalog.buffer_bytes(prefix))  # a warm one is far faster
    copies = _Snapshot(store, prefix, scratch).take()
    if not copies:
        raise NotFound(f"no tensor's name starts with {quoted(prefix, 300)}", "see {list_tensors}")
    tensors = {name.removeprefix(prefix): copy.entry.info for name, copy in copies.items()}
    header, stored = format_header(tensors, store.limits)
    staged = journal.array(0, (journal.end,), np.dtype(np.uint8)).data
    in_file = (copies[prefix + member] for member in stored)
    parts = [staged[copy.offset : copy.offset + copy.entry.info.nbytes] for copy in in_file]
    return [memoryview(header), *parts]


class _Snapshot:
    def __init__(self, store: Store, prefix: str, scratch: Staging) -> None:
        self._store, self._prefix, self._scratch = store, prefix, scratch
        self._copies: dict[str, _Copy] = {}
        self._changes: Counter[str] = Counter()  # how often each copy was found out of date

    def take(self) -> dict[str, _Copy]:
        listing = self._listing()
        reserve_memory(_BLOCK_BYTES + _BYTES_A_TENSOR * len(listing))
        outdated = list(listing)
        changing: list[str] = []
        for _ in range(_MOST_ROUNDS):
            for name in outdated:
                with suppress(NotFound), self._store.read(name) as lock:
                    self._copy(lock)
            try:
                with self._store.read_together(changing) as locks:
                    listing = self._listing()
                    outdated = self._outdated(listing, locked=set(changing))
                    if not outdated:
                        for lock in locks:
                            self._copy(lock)
                            lock.release()
                        return {name: self._copies[name] for name in listing}
            except NotFound:
                listing, outdated = self._listing(), []
            self._changes.update(name for name in outdated if name in self._copies)
            changing = [name for name in listing if self._changes[name] > 1]
            outdated = [name for name in outdated if self._changes[name] <= 1]
        raise Busy(f"the tensors under {quoted(self._prefix, 300)} keep changing; try again")

    def _listing(self) -> dict[str, int]:
        """The id for each name, in their order."""
        listing = self._store.catalog.listing(self._prefix, "loaded")
        check_member_count(len(listing), self._store.limits)
        return {listed.name: listed.id for listed in listing}

    def _outdated(self, listing: dict[str, int], locked: set[str]) -> list[str]:
        """New names come first and alone: the sooner the next listing, the fewer it will add."""
        unlocked = [name for name in listing if name not in locked]
        if new := [name for name in unlocked if name not in self._copies]:
            return new
        return [name for name in unlocked if not self._holds(self._copies[name], listing[name])]

    def _holds(self, copy: _Copy, id: int) -> bool:
        return copy.entry.id == id and self._store.is_still_at(copy.entry, copy.version)

    def _copy(self, lock: Lock) -> None:
        entry, values = lock.tensor.entry, _dense_blocks(lock.tensor.reader)
        check_storable(entry.name.removeprefix(self._prefix), entry.info)
        earlier = self._copies.get(entry.name)
        if earlier is not None and entry.info.nbytes <= earlier.entry.info.nbytes:
            self._scratch.restage_blocks(values, offset := earlier.offset)
        else:
            offset = self._scratch.stage_blocks(values, entry.info.nbytes)
        self._copies[entry.name] = _Copy(entry, lock.status.version, offset)


def _dense_blocks(reader: Reader) -> Iterator[Array]:
    for block in blocks(reader.shape, _BLOCK_BYTES // reader.dtype.itemsize):
        check_cancelled()
        yield contiguous(reader.block(block))

"""The tensors under a prefix at one moment, staged as a .safetensors file.

Locking them all while they are copied would keep writers waiting, and take descriptors for each.
So they are copied one by one, and then looked at again: if none has changed, the copies all held
when the names were listed. Only those that do change are locked together, and copied last.
"""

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
from core.storage.buffers.waiting import WouldWait
from core.storage.entry import Stamp
from core.storage.writes.staging import Staging
from core.tensor import TensorInfo

_BLOCK_BYTES = 4 << 20
_BYTES_A_TENSOR = 1500  # its definition, and its entries in the header
_MOST_ROUNDS = 64


class _Copy(NamedTuple):
    info: TensorInfo
    stamp: Stamp
    offset: int  # in the scratch space


def stage_archive(store: Store, prefix: str, scratch: Staging) -> list[memoryview]:
    """The file is these parts, end to end. They last as long as the scratch space.

    Members are named without the prefix, and keep their order, layouts and quantization.
    """
    copies = _Snapshot(store, prefix, scratch).take()
    if not copies:
        raise NotFound(f"no tensor's name starts with {quoted(prefix, 300)}", "see {list_tensors}")
    tensors = {copy.info.name.removeprefix(prefix): copy.info for copy in copies.values()}
    header, stored = format_header(tensors, store.limits)
    journal = scratch.journal()
    staged = journal.array(0, (journal.end,), np.dtype(np.uint8)).data
    in_file = (copies[prefix + member] for member in stored)
    parts = [staged[copy.offset : copy.offset + copy.info.nbytes] for copy in in_file]
    return [memoryview(header), *parts]


class _Snapshot:
    def __init__(self, store: Store, prefix: str, scratch: Staging) -> None:
        self._store, self._prefix, self._scratch = store, prefix, scratch
        self._copies: dict[str, _Copy] = {}
        self._changing: set[str] = set()

    def take(self) -> dict[str, _Copy]:
        reserve_memory(_BLOCK_BYTES + _BYTES_A_TENSOR * len(self._names()))
        for _ in range(_MOST_ROUNDS):
            try:
                names = self._try_to_finish()
            except NotFound:
                self._changing.intersection_update(self._names())
                continue
            if names is not None:
                return {name: self._copies[name] for name in names}
            for name in self._names():
                if name not in self._copies and name not in self._changing:
                    with suppress(NotFound), self._store.read(name) as lock:
                        self._copy(lock)
        raise Busy(f"new names keep coming under {quoted(self._prefix, 300)}; try again")

    def _try_to_finish(self) -> list[str] | None:
        """The names at one moment, if there is now a copy of each as it was then."""
        with self._store.read_together(list(self._changing)) as locks:
            names = self._names()
            settled = [name for name in names if name not in self._changing]
            if not all(name in self._copies for name in settled):
                return None
            if changed := [name for name in settled if not self._is_unchanged(name)]:
                self._changing.update(changed)
                return None
            for lock in locks:
                self._copy(lock)
                lock.release()
            return names

    def _names(self) -> list[str]:
        listing = self._store.catalog.listing(self._prefix, "loaded")
        check_member_count(len(listing), self._store.limits)
        return [listed.name for listed in listing]

    def _is_unchanged(self, name: str) -> bool:
        """It does not wait, since other locks are held."""
        with suppress(WouldWait, NotFound), self._store.read(name, wait=False) as lock:
            return lock.stamp == self._copies[name].stamp
        return False

    def _copy(self, lock: Lock) -> None:
        reader = lock.tensor.reader
        info, earlier = reader.info, self._copies.get(reader.info.name)
        if earlier is None or earlier.stamp != lock.stamp:
            check_storable(info.name.removeprefix(self._prefix), info)
            offset = self._scratch.stage_blocks(_dense_blocks(reader), info.nbytes)
            self._copies[info.name] = _Copy(info, lock.stamp, offset)


def _dense_blocks(reader: Reader) -> Iterator[Array]:
    for block in blocks(reader.shape, _BLOCK_BYTES // reader.dtype.itemsize):
        check_cancelled()
        yield contiguous(reader.block(block))

"""The tensors under a prefix at one moment, staged as a .safetensors file."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from core.blocks import blocks, contiguous
from core.cancellation import check_cancelled
from core.dtypes import Array
from core.errors import NotFound, quoted
from core.formats.member import check_member_count
from core.formats.safetensors_header import check_storable, format_header
from core.memory import reserve_memory
from core.operations.one_moment import Listing, OneMoment
from core.reader import Reader
from core.storage import Store
from core.storage.buffers.open_tensors import Lock
from core.storage.writes.staging import Staging
from core.tensor import TensorInfo

_BLOCK_BYTES = 4 << 20
_BYTES_A_TENSOR = 1500  # its definition, and its entries in the header


class _Copy(NamedTuple):
    info: TensorInfo
    offset: int  # in the scratch space


def stage_archive(store: Store, prefix: str, scratch: Staging) -> list[memoryview]:
    """The file is these parts, end to end. They last as long as the scratch space.

    Members are named without the prefix, and keep their order, layouts and quantization.
    """
    journal = scratch.journal(store.catalog.buffer_bytes(prefix))  # a warm one is far faster
    copies = _Snapshot(store, prefix, scratch).take()
    if not copies:
        raise NotFound(f"no tensor's name starts with {quoted(prefix, 300)}", "see {list_tensors}")
    tensors = {name.removeprefix(prefix): copy.info for name, copy in copies.items()}
    header, stored = format_header(tensors, store.limits)
    staged = journal.array(0, (journal.end,), np.dtype(np.uint8)).data
    in_file = (copies[prefix + member] for member in stored)
    parts = [staged[copy.offset : copy.offset + copy.info.nbytes] for copy in in_file]
    return [memoryview(header), *parts]


class _Snapshot:
    def __init__(self, store: Store, prefix: str, scratch: Staging) -> None:
        self._store, self._prefix, self._scratch = store, prefix, scratch
        self._copies: dict[str, _Copy] = {}

    def take(self) -> dict[str, _Copy]:
        groups = self._listing()
        reserve_memory(_BLOCK_BYTES + _BYTES_A_TENSOR * len(groups))
        moment = OneMoment(self._store, self._copy)
        for group in groups:
            with suppress(NotFound):
                moment.read(group)
        del groups  # the next listing needs its room
        groups = moment.settle(self._listing, f"the tensors under {quoted(self._prefix, 300)}")
        return {name: self._copies[name] for (name,) in groups}

    def _listing(self) -> Listing:
        listing = self._store.catalog.listing(self._prefix, "loaded")
        check_member_count(len(listing), self._store.limits)
        return {(listed.name,): (listed.id,) for listed in listing}

    def _copy(self, locks: Sequence[Lock]) -> None:
        (lock,) = locks
        info, values = lock.tensor.entry.info, _dense_blocks(lock.tensor.reader)
        check_storable(info.name.removeprefix(self._prefix), info)
        earlier = self._copies.get(info.name)
        if earlier is not None and info.nbytes <= earlier.info.nbytes:
            self._scratch.restage_blocks(values, offset := earlier.offset)
        else:
            offset = self._scratch.stage_blocks(values, info.nbytes)
        self._copies[info.name] = _Copy(info, offset)


def _dense_blocks(reader: Reader) -> Iterator[Array]:
    for block in blocks(reader.shape, _BLOCK_BYTES // reader.dtype.itemsize):
        check_cancelled()
        yield contiguous(reader.block(block))

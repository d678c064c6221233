"""One request's room in the data folder, within the capacity."""

import io
import math
import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

import numpy as np

from core.dtypes import Array, Dtype, as_bytes
from core.errors import Busy
from core.formats.stream import Stream
from core.loader import Payload
from core.memory import reserve_memory
from core.storage import disk
from core.storage.buffers.waiting import WouldWait
from core.storage.space import Space
from core.storage.writes.journal import Journal
from core.storage.writes.journal_pool import JournalPool
from core.tensor import Shape

_HEAP_BYTES = 24 << 20  # up to here, scratch space comes from the heap
_SPOOL_BYTES = 1 << 20
_ALIGNMENT = 64


class Staging:
    """Takes a journal when it first needs one. Arrays from it last until it is closed."""

    def __init__(
        self, pool: JournalPool, space: Space, in_memory: bool, expected_bytes: int, wait: bool
    ) -> None:
        self.wait = wait  # if not, only warm pages will do: finding more may take a while
        self._pool, self._space, self._in_memory = pool, space, in_memory
        self._expected_bytes = expected_bytes
        self._journal: Journal | None = None
        self._new_bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self.close()
        disk.raise_if_shortage(error)

    def close(self, completed: bool = True) -> None:
        journal, self._journal = self._journal, None
        if journal is not None and completed:
            self._pool.give_back(journal)
        elif journal is not None:
            journal.unlock()  # whoever finds it will recover it

    def journal(self, expected_bytes: int = 0) -> Journal:
        if self._journal is None:
            self._journal = self._pool.take(
                expected_bytes and max(expected_bytes, self._expected_bytes)
            )
        return self._journal

    def claim_buffer(self, size_bytes: int) -> None:
        if not self.wait:
            raise WouldWait
        journal = self.journal()
        self._space.claim(journal, journal.end, self._new_bytes, size_bytes)
        self._new_bytes += size_bytes

    def stage(self, payload: Payload) -> int:
        """Store the converted elements densely, in the file's order. Gives their offset."""
        target = payload.target
        journal = self._make_room(nbytes := target.nbytes)
        start = journal.end
        if self._in_memory and journal.reaches(start + nbytes):
            payload.into(journal.array(start, target.shape, target.dtype))
            journal.end += nbytes
        else:  # for fresh pages and for a disk, write() is faster than a mapping, and cannot SIGBUS
            for _, values in payload.blocks():
                journal.append(as_bytes(values))
        return start

    def stage_blocks(self, blocks: Iterable[Array], nbytes: int) -> int:
        """Store C-contiguous arrays of that many bytes in all, end to end. Gives their offset."""
        journal = self._make_room(nbytes)
        start = journal.end
        is_warm = self._in_memory and start + nbytes <= journal.size_bytes
        for data in map(as_bytes, blocks):
            if is_warm:
                journal.array(journal.end, (len(data),), np.dtype(np.uint8))[...] = data
                journal.end += len(data)
            else:
                journal.append(data)
        return start

    def restage_blocks(self, blocks: Iterable[Array], offset: int) -> None:
        """Write over what `stage_blocks` stored at this offset, with no more bytes than it took."""
        for values in blocks:
            disk.write_at(self.journal().fd, as_bytes(values), offset)
            offset += values.nbytes

    def empty(self, shape: Shape, dtype: Dtype) -> Array:
        """Like np.empty, but a large array does not come from the heap."""
        if (nbytes := math.prod(shape) * dtype.itemsize) <= _HEAP_BYTES:
            with suppress(Busy):  # other requests hold the heap's share
                reserve_memory(nbytes)
                return np.empty(shape, dtype)
        journal = self._make_room(nbytes)
        start, journal.end = journal.end, journal.end + nbytes
        os.posix_fallocate(journal.fd, start, nbytes)
        return journal.array(start, shape, dtype)

    def spool(self, stream: Stream) -> memoryview:
        """All the rest of a stream, of any length."""
        if stream.size is not None:
            room = self.empty((stream.size - stream.position,), np.dtype(np.uint8)).data
            return room[: stream.readinto(room)]
        piece, small = memoryview(np.empty(_SPOOL_BYTES, np.uint8).data), io.BytesIO()
        while small.tell() < _HEAP_BYTES and (count := stream.readinto(piece)):
            small.write(piece[:count])
        if small.tell() < _HEAP_BYTES:
            return small.getbuffer()
        journal = self._make_room(small.tell())
        start = journal.end
        journal.append(small.getvalue())
        while count := stream.readinto(piece):
            self._space.claim(journal, journal.end + count, self._new_bytes, 0)
            journal.append(piece[:count])
        return journal.array(start, (journal.end - start,), np.dtype(np.uint8)).data

    def _make_room(self, nbytes: int) -> Journal:
        journal = self.journal(nbytes)
        if not self.wait and not journal.reaches(journal.end + nbytes):
            raise WouldWait
        gap = -journal.end % _ALIGNMENT
        if journal.reaches(journal.end + gap):
            journal.end += gap
        else:
            journal.append(bytes(gap))
        self._space.claim(journal, journal.end + nbytes, self._new_bytes, 0)
        return journal

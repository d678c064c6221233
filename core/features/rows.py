"""Copying out what lies at points on a tensor's first axes."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from core.blocks import Block, as_bits, block_shape, blocks, copy, tile_for, tiles
from core.dtypes import Array
from core.features.axes import Split
from core.tensor import Buffer

_MANY_POINTS = 64
_SHORT_ROW = 4
_CACHE_LINE_BYTES = 64


class Rows:
    """A row is all that lies at one point: an element, a vector, or more.

    An `index` has shape (axes, points), and lies in the tensor. `within` is a block of a row.
    """

    def __init__(self, split: Split, buffer: Buffer) -> None:
        self._part, self._buffer, self._shape = split.part, buffer, split.rest_shape
        self._array = as_bits(split.part.view(buffer))
        self._axes = axes = len(split.named)
        self._strides = split.part.strides_bytes[:axes]
        self._row_bytes = math.prod(self._shape) * self._array.itemsize
        self._is_table = (
            self._array.size > 0
            and self._array[(0,) * axes + (...,)].flags.c_contiguous
            and not any(stride % self._row_bytes for stride in self._strides)
        )

    def blocks(self, points: int, most_elements: int) -> Iterator[Block]:
        """Blocks of (points, a row), in the order in which they are read fastest."""
        if self._by_planes(points):
            tile = [points, *tile_for(self._shape, most_elements // points)]
            return tiles((points, *self._shape), tile)
        return blocks((points, *self._shape), most_elements)

    def take(self, index: Array, within: Block) -> Array:
        """Shape (points, the block), in whatever order in memory is fastest to compute with."""
        points, shape = index.shape[1], block_shape(within)
        if self._by_planes(points) or 1 < math.prod(shape) <= _SHORT_ROW:
            return self._take_planes(index, within).view(self._part.dtype)
        if self._is_table and shape == self._shape:
            return self._take_from_table(index, None).view(self._part.dtype)
        taken: Array = self._array[(*index, *within)]
        return taken.view(self._part.dtype)

    def take_into(self, out: Array, index: Array, within: Block) -> None:
        if self._is_table and out.shape[1:] == self._shape:
            self._take_from_table(index, as_bits(out))
        else:
            copy(out, self.take(index, within))

    def _by_planes(self, points: int) -> bool:
        """With channels first, a row has one element in each cache line, and points share those."""
        if points < _MANY_POINTS or self._is_table:
            return False
        steps = [
            abs(stride) if length > 1 else math.inf
            for length, stride in zip(self._part.shape, self._part.strides_bytes, strict=True)
        ]
        between_points = min(steps[: self._axes], default=math.inf)
        within_row = min(steps[self._axes :], default=0)
        return within_row >= _CACHE_LINE_BYTES and between_points < within_row

    def _take_planes(self, index: Array, within: Block) -> Array:
        part, itemsize = self._part, self._array.itemsize
        starts = np.array(part.offset_bytes // itemsize)
        for piece, stride in zip(within, part.strides_bytes[self._axes :], strict=True):
            starts = np.add.outer(starts, np.arange(piece.start, piece.stop) * (stride // itemsize))
        items = np.frombuffer(self._buffer, self._array.dtype, part.size_bytes // itemsize)
        positions = np.add.outer(starts, self._positions(index, itemsize, 0))
        planes: Array = items.take(positions, mode="wrap")
        return planes.transpose(-1, *range(len(within)))

    def _take_from_table(self, index: Array, out: Array | None) -> Array:
        """The buffer is whole rows end to end, which `take` copies faster than indexing does."""
        first, table = self._table
        positions = self._positions(index, self._row_bytes, first)
        taken: Array = table.take(positions, 0, out, "wrap")  # "raise" would fill a copy of `out`
        return taken

    @cached_property
    def _table(self) -> tuple[int, Array]:
        """With the number of the row at the tensor's origin."""
        first, skipped = divmod(self._part.offset_bytes, self._row_bytes)
        rows = (self._part.size_bytes - skipped) // self._row_bytes
        memory = np.frombuffer(self._buffer, np.uint8)
        return first, np.ndarray((rows, *self._shape), self._array.dtype, memory, skipped)

    def _positions(self, index: Array, unit_bytes: int, first: int) -> Array:
        if self._strides == (unit_bytes,) and not first:
            return index[0]  # type: ignore[no-any-return]
        positions = np.full(index.shape[1], first)
        for column, stride in zip(index, self._strides, strict=True):
            positions += column * (stride // unit_bytes)
        return positions

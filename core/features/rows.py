"""Copying out what lies at points on a tensor's first axes."""

import math

import numpy as np

from core.blocks import Block, as_bits, block_shape
from core.dtypes import Array
from core.features.axes import Split
from core.tensor import Buffer, dense_strides


class Rows:
    """A row is all that lies at one point: an element, a vector, or more."""

    def __init__(self, split: Split, buffer: Buffer) -> None:
        part, axes = split.part, len(split.named)
        self._part, self._shape, self._buffer = part, split.rest_shape, buffer
        self._row_bytes = math.prod(self._shape) * part.dtype.itemsize
        self._strides = part.strides_bytes[:axes]
        dense = dense_strides(self._shape, part.dtype.itemsize)
        others = zip(self._shape, part.strides_bytes[axes:], dense, strict=True)
        self._is_table = (
            part.count > 0
            and all(length == 1 or stride == wanted for length, stride, wanted in others)
            and all(stride % self._row_bytes == 0 for stride in self._strides)
        )
        self._array = as_bits(part.view(buffer))

    def take(self, index: Array, within: Block, out: Array | None = None) -> Array:
        """A block of each row. `index` has shape (axes, points), and lies in the tensor."""
        shape = block_shape(within)
        if out is None:
            out = np.empty((index.shape[1], *shape), self._part.dtype)
        if self._is_table and shape == self._shape:
            self._take_from_table(index, as_bits(out))
        else:
            as_bits(out)[...] = self._array[(*index, *within)]
        return out

    def _take_from_table(self, index: Array, out: Array) -> None:
        """The buffer is whole rows end to end, which `take` copies faster than indexing does."""
        first, skipped = divmod(self._part.offset_bytes, self._row_bytes)
        rows = (self._part.size_bytes - skipped) // self._row_bytes
        table: Array = np.ndarray((rows, *self._shape), out.dtype, self._buffer, skipped)
        numbers = np.full(index.shape[1], first)
        for column, stride in zip(index, self._strides, strict=True):
            numbers += column * (stride // self._row_bytes)
        table.take(numbers, 0, out, "clip")  # the mode that checks would fill a copy of `out`

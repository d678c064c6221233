"""Scatter: writing at points on some axes. This checks and converts; `put_points` writes."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from core.blocks import Block, blocks, contiguous
from core.cancellation import check_cancelled
from core.casting import cast
from core.conversion import check_conversion, first_refused
from core.dtypes import Allocator, Array, widened
from core.errors import InvalidRequest, RankMismatch, ShapeMismatch, ValueOutOfRange
from core.features.axes import Axes, Split, find_axes
from core.features.points import batches, checked_points, index_of
from core.selection import Selection
from core.tensor import TensorInfo

_BLOCK_ELEMENTS = 1 << 20


class ScatterOptions(NamedTuple):
    axes: Axes = (0,)
    selection: Selection = Selection()
    cast: bool = False
    quantize: bool = False


class Scatter:
    """`index`, of shape (axes, points), points into the first axes of `target`."""

    def __init__(
        self,
        tensor: TensorInfo,
        points: Array,
        values: Array,
        options: ScatterOptions,
        empty: Allocator = np.empty,
    ) -> None:
        self._split = split = Split.of(tensor, find_axes(tensor, options.axes), options.selection)
        split.check_named_are_whole()
        points = checked_points(points, split)
        if not split.named:
            raise InvalidRequest(f"{tensor.name} has no axes; write its one element instead")
        self.target, self.shape = split.part, (len(points), *split.rest_shape)
        if not values.size and not len(points):
            values = np.empty(self.shape, np.float32 if options.quantize else tensor.dtype)
        if values.shape != self.shape:
            raise (ShapeMismatch if values.ndim == len(self.shape) else RankMismatch)(
                f"the values' shape {values.shape} is not {self.shape}: the number of points, and "
                f"then the other axes of {tensor.name} in stored order"
            )
        check_conversion(values.dtype, tensor, options.cast, options.quantize, "the values are")
        self._values, self._quantization = values, tensor.quantization if options.quantize else None
        self.index = empty(points.shape[::-1], np.dtype(np.int64))
        for batch in batches(points):
            check_cancelled()
            self.index[:, batch] = index_of(points, batch, split)

    def rows(self) -> Iterator[Array]:
        """The values in the tensor's dtype: contiguous blocks, in C order."""
        for block in blocks(self.shape, _BLOCK_ELEMENTS):
            check_cancelled()
            values = contiguous(self._values[block])
            try:
                yield contiguous(self._converted(values, block))
            except ValueOutOfRange:
                raise self._refusal(values, block) from None

    def all_rows(self) -> Array:
        """The same in one new array."""
        rows, start = np.empty(math.prod(self.shape), self.target.dtype), 0
        for block in self.rows():
            rows[start : start + block.size] = block.reshape(-1)
            start += block.size
        return rows.reshape(self.shape)

    def _converted(self, values: Array, block: Block) -> Array:
        dtype = self.target.dtype
        if self._quantization is None:
            return values if values.dtype == dtype else cast(values, dtype)
        scale_index = self._split.scale_index(self.index[:, block[0]], block[1:])
        return self._quantization.quantize(values, scale_index, dtype)

    def _refusal(self, values: Array, block: Block) -> ValueOutOfRange:
        flat = values.reshape(-1)
        if self._quantization is None:
            position, error = first_refused(flat, lambda some: cast(some, self.target.dtype))
            reason = error.cause
        else:
            position, reason = int(np.isnan(widened(flat)).argmax()), "NaN has no quantized value"
        within = np.unravel_index(position, values.shape)
        place = [part.start + int(at) for part, at in zip(block, within, strict=True)]
        return ValueOutOfRange(f"values{place}: {reason}")

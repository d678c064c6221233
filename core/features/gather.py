"""Gather: reading at points on some axes, with the other axes taken whole."""

import math
from typing import Literal, NamedTuple

import numpy as np

from core.blocks import Block
from core.cancellation import check_cancelled
from core.dtypes import FLOAT8_E8M0, Allocator, Array, Dtype
from core.errors import InvalidRequest, quoted
from core.features import interpolation
from core.features.axes import Axes, Split, find_axes
from core.features.points import (
    Outside,
    batches,
    checked_points,
    coordinates_of,
    index_of,
    lengths_of,
)
from core.features.rows import Rows
from core.selection import Selection
from core.tensor import Buffer, TensorInfo

_BLOCK_ELEMENTS = 1 << 19


class GatherOptions(NamedTuple):
    axes: Axes = (0,)
    selection: Selection = Selection()
    interpolate: Literal["linear"] | None = None
    outside: Outside | None = None


class Gather:
    """One way to read a tensor, for any points. It never changes, so threads may share it."""

    def __init__(
        self, tensor: TensorInfo, buffer: Buffer, options: GatherOptions, dequantize: bool
    ) -> None:
        self.options = options
        axes, selection, interpolate, self._outside = options
        _check_choice("interpolate", interpolate, "linear")
        _check_choice("outside", self._outside, "clamp", "zero")
        self._split = split = Split.of(tensor, find_axes(tensor, axes), selection)
        split.check_named_are_whole()
        self._interpolates, self._dequantize = interpolate is not None, dequantize
        self.row_shape, self.span_bytes = split.rest_shape, split.part.span_bytes
        self.dtype: Dtype = np.dtype(np.float32) if dequantize else tensor.dtype
        self.reads_a_point = math.prod(self.row_shape)
        if self._interpolates:
            interpolation.check_axes(split)
            self.dtype = interpolation.result_dtype(tensor.dtype)
            self.reads_a_point *= 2 ** len(split.named)
        if self._outside == "zero" and self.dtype == FLOAT8_E8M0:
            raise InvalidRequest(f"{self.dtype} has no zero", "use {outside=clamp}")
        self._rows = Rows(split, buffer)

    def read(self, points: Array, empty: Allocator = np.empty) -> Array:
        """`empty` allocates the result, and may refuse it before anything is read."""
        points = checked_points(points, self._split, fractions=self._interpolates)
        out = empty((len(points), *self.row_shape), self.dtype)
        for batch in batches(points):
            if self._interpolates:
                coordinates = coordinates_of(points, batch, self._split, self._outside)
                interpolation.interpolate(self._split, self._rows, coordinates, out[batch])
            else:
                self._copy(out[batch], *self._index(points, batch))
        return out

    def _copy(self, out: Array, index: Array, beyond: Array | None) -> None:
        split, rows, quantization = self._split, self._rows, self._split.tensor.quantization
        for block in rows.blocks(len(out), _BLOCK_ELEMENTS):
            check_cancelled()
            some, within = index[:, block[0]], block[1:]
            if quantization and self._dequantize:
                stored = rows.take(some, within)
                out[block] = quantization.dequantize(stored, split.scale_index(some, within))
            else:
                rows.take_into(out[block], some, within)
            if beyond is not None:
                self._zero(out[block], beyond[block[0]], some, within)

    def _index(self, points: Array, batch: slice) -> tuple[Array, Array | None]:
        """With the points that are to give zeros."""
        if self._outside is None:
            return index_of(points, batch, self._split), None
        wanted = coordinates_of(points, batch, self._split, self._outside).astype(np.int64)
        index = wanted.clip(0, lengths_of(self._split, np.int64) - 1)
        return index, (index != wanted).any(axis=0) if self._outside == "zero" else None

    def _zero(self, out: Array, beyond: Array, index: Array, within: Block) -> None:
        quantization = self._split.tensor.quantization
        if quantization is None or self._dequantize:
            out[beyond] = 0
        elif beyond.any():  # the stored value that stands for zero is the zero point
            zeros = np.zeros((beyond.sum(), *out.shape[1:]), np.float32)
            scale_index = self._split.scale_index(index[:, beyond], within)
            out[beyond] = quantization.quantize(zeros, scale_index, out.dtype)


def _check_choice(option: str, value: object, *choices: str) -> None:
    if value is not None and value not in choices:
        raise InvalidRequest(f"{option} is {' or '.join(choices)}; got {quoted(value)}")

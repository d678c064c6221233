"""Gather: reading at points on some axes, with the other axes taken whole."""

import math
from typing import Literal, NamedTuple

import numpy as np

from core.blocks import Block
from core.cancellation import check_cancelled
from core.dtypes import FLOAT8_E8M0, Array, Dtype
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

_BLOCK_ELEMENTS = 1 << 18


class GatherOptions(NamedTuple):
    axes: Axes = (0,)
    selection: Selection = Selection()
    interpolate: Literal["linear"] | None = None
    outside: Outside | None = None


class Gather:
    """Knows the result's shape and dtype before anything is read."""

    def __init__(
        self, tensor: TensorInfo, points: Array, options: GatherOptions, dequantize: bool
    ) -> None:
        axes, selection, interpolate, self._outside = options
        _check_choice("interpolate", interpolate, "linear")
        _check_choice("outside", self._outside, "clamp", "zero")
        self._split = Split.of(tensor, find_axes(tensor, axes), selection)
        self._interpolates, self._dequantize = interpolate is not None, dequantize
        self._points = checked_points(points, self._split, fractions=self._interpolates)
        self.shape = (len(self._points), *self._split.rest_shape)
        self.dtype: Dtype = np.dtype(np.float32) if dequantize else tensor.dtype
        if self._interpolates:
            interpolation.check_axes(self._split)
            self.dtype = interpolation.result_dtype(tensor.dtype)
        neighbours = 2 ** len(self._split.named) if self._interpolates else 1
        self.elements_read = math.prod(self.shape) * neighbours
        if self._outside == "zero" and self.dtype == FLOAT8_E8M0:
            raise InvalidRequest(f"{self.dtype} has no zero", "use {outside=clamp}")

    def into(self, out: Array, buffer: Buffer) -> Array:
        """Fill a C-contiguous array of the result's shape and dtype."""
        rows = Rows(self._split, buffer)
        for batch in batches(self._points):
            if self._interpolates:
                coordinates = coordinates_of(self._points, batch, self._split, self._outside)
                interpolation.interpolate(self._split, rows, coordinates, out[batch])
            else:
                self._copy(rows, batch, out[batch])
        return out

    def _copy(self, rows: Rows, batch: slice, out: Array) -> None:
        split, quantization = self._split, self._split.tensor.quantization
        index, beyond = self._index(batch)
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

    def _index(self, batch: slice) -> tuple[Array, Array | None]:
        """With the points that are to give zeros."""
        if self._outside is None:
            return index_of(self._points, batch, self._split), None
        wanted = coordinates_of(self._points, batch, self._split, self._outside).astype(np.int64)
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

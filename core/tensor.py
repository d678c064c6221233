"""`TensorInfo`: where a tensor's elements lie in a buffer.

Element (i, j, …) starts at byte `offset_bytes + i * strides_bytes[0] + j * strides_bytes[1] + …`.
Padding, sub-tensors, selections and layouts only change these numbers; none of them moves data.
"""

import math
import mmap
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from core.dtypes import Array, Dtype
from core.errors import InvalidRequest
from core.quantization import Quantization

type Shape = tuple[int, ...]
type Buffer = bytes | bytearray | memoryview | mmap.mmap | Array
type Picks = Sequence[int | range]  # for each axis: one position, or those that remain


@dataclass(frozen=True, slots=True)
class TensorInfo:
    """Build one with `core.definition.define`, which checks it."""

    dtype: Dtype
    shape: Shape
    strides_bytes: tuple[int, ...]
    offset_bytes: int
    size_bytes: int
    layout: str | None = None
    quantization: Quantization | None = None
    name: str = field(default="the tensor", compare=False)  # for messages

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size of the elements alone."""
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def span_bytes(self) -> int:
        """From the lowest element's start to the highest one's end."""
        if 0 in self.shape:
            return 0
        axes = zip(self.shape, self.strides_bytes, strict=True)
        return sum((length - 1) * abs(stride) for length, stride in axes) + self.dtype.itemsize

    @property
    def contiguous(self) -> bool:
        """Whether the elements follow each other in C order, as NumPy's flag has it."""
        dense = dense_strides(self.shape, self.dtype.itemsize)
        if dense == self.strides_bytes or 0 in self.shape:
            return True
        axes = zip(self.shape, self.strides_bytes, dense, strict=True)
        return all(length == 1 or stride == wanted for length, stride, wanted in axes)

    @property
    def may_overlap(self) -> bool:
        reach = self.dtype.itemsize
        for stride, length in sorted(zip(map(abs, self.strides_bytes), self.shape, strict=True)):
            if length > 1 and stride < reach:
                return 0 not in self.shape
            reach += stride * (length - 1)
        return False

    def view(self, buffer: Buffer) -> Array:
        """The tensor as a NumPy array over `buffer`, without a copy."""
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        try:
            memory = np.frombuffer(buffer, np.uint8)  # keeps a mapping from closing under the view
        except (ValueError, BufferError) as error:
            raise InvalidRequest(f"a buffer is one run of bytes in C order: {error}") from None
        if memory.size < self.size_bytes:
            raise InvalidRequest(
                f"{self.name} needs a buffer of {self.size_bytes} bytes; got {memory.size}"
            )
        return np.ndarray(self.shape, self.dtype, memory, self.offset_bytes, self.strides_bytes)

    def select(self, picks: Picks) -> TensorInfo:
        """A part of the tensor. The picks must lie inside it."""
        offset, shape, strides = self.offset_bytes, [], []
        axes: list[int | None] = []
        for axis, (pick, stride) in enumerate(zip(picks, self.strides_bytes, strict=True)):
            if isinstance(pick, int):
                offset += pick * stride
                continue
            offset += pick.start * stride if pick else 0
            axes.append(axis)
            shape.append(len(pick))
            strides.append(stride * pick.step if len(pick) > 1 else stride)
        quantization = self.quantization
        if quantization is not None and quantization.axis is not None:
            pick = picks[quantization.axis]
            if isinstance(pick, int):
                quantization = quantization.part([pick], None)
            else:
                quantization = quantization.part(pick, axes.index(quantization.axis))
        layout = self.layout and "".join([self.layout[axis] for axis in axes if axis is not None])
        return self._with(shape, strides, offset, layout, quantization)

    def with_axes(self, axes: Sequence[int | None], layout: str | None = None) -> TensorInfo:
        """The axes in this order. None adds one of length 1; any left out must have length 1."""
        shape = [1 if axis is None else self.shape[axis] for axis in axes]
        strides = [0 if axis is None else self.strides_bytes[axis] for axis in axes]
        quantization = self.quantization
        if quantization is not None and quantization.axis is not None:
            moved = axes.index(quantization.axis) if quantization.axis in axes else None
            quantization = replace(quantization, axis=moved)
        return self._with(shape, strides, self.offset_bytes, layout, quantization)

    def transposed(self) -> TensorInfo:
        return self.with_axes(range(len(self.shape))[::-1], self.layout and self.layout[::-1])

    def whole_buffer(self) -> TensorInfo:
        """Every byte of the buffer, padding included."""
        size = self.size_bytes
        return TensorInfo(np.dtype(np.uint8), (size,), (1,), 0, size, name=self.name)

    def _with(
        self,
        shape: Sequence[int],
        strides: Sequence[int],
        offset: int,
        layout: str | None,
        quantization: Quantization | None,
    ) -> TensorInfo:
        geometry = tuple(shape), tuple(strides), offset, self.size_bytes
        return TensorInfo(self.dtype, *geometry, layout, quantization, self.name)


def dense_strides(shape: Shape, itemsize: int) -> tuple[int, ...]:
    strides = []
    for length in reversed(shape):
        strides.append(itemsize)
        itemsize *= length or 1
    return tuple(reversed(strides))


def dense_info(dtype: Dtype, shape: Shape, layout: str | None, name: str) -> TensorInfo:
    """Of an array in C order."""
    strides, size_bytes = dense_strides(shape, dtype.itemsize), math.prod(shape) * dtype.itemsize
    return TensorInfo(dtype, shape, strides, 0, size_bytes, layout, name=name)


def without_leading_ones(shape: Shape) -> Shape:
    for axis, length in enumerate(shape):
        if length != 1:
            return shape[axis:]
    return ()

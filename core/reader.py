"""`Reader` and `View`: at(n, h, w, c) through byte strides, after Samsung ONE's classes."""

import operator
from collections.abc import Mapping, Sequence

import numpy as np

from core.blocks import Block, box, contiguous
from core.dtypes import Array, Dtype
from core.errors import InvalidRequest, ReadOnly
from core.layout import arranged, named
from core.selection import Selection, outside
from core.tensor import Buffer, Shape, TensorInfo
from core.values import Number, element

_POSITIONAL_AXES = {0: "", 3: "hwc", 4: "nhwc"}


class Reader:
    """Reads a tensor in any buffer. With `dequantize`, it gives real values as float32."""

    __slots__ = ("_array", "_buffer", "_positional", "_quantization", "info")

    def __init__(self, info: TensorInfo, buffer: Buffer, dequantize: bool = False) -> None:
        if dequantize and info.quantization is None:
            raise InvalidRequest(f"{info.name} has no quantization", "leave {dequantize} out")
        self.info = info
        self._buffer = buffer
        self._array = info.view(buffer)
        self._quantization = info.quantization if dequantize else None
        self._positional: Array | None = None  # the axes as N, H, W, C, once `at` has been called

    @property
    def shape(self) -> Shape:
        return self.info.shape

    @property
    def dtype(self) -> Dtype:
        return np.dtype(np.float32) if self._quantization else self.info.dtype

    def at(self, *coordinates: int, **by_name: int) -> Number:
        """at(n, h, w, c) or at(h, w, c), whatever the stored order; or any axes by name."""
        if self._positional is not None and len(coordinates) == 4 and not by_name:
            n, h, w, c = coordinates
            try:
                if n >= 0 and h >= 0 and w >= 0 and c >= 0:
                    return self._positional.item(coordinates)  # type: ignore[no-any-return]
            except IndexError, OverflowError, TypeError, ValueError:
                pass  # the long way finds the words for it
        value = self.item(self._point(coordinates, by_name))
        if self._positional is None and len(coordinates) == 4 and self._quantization is None:
            self._positional = arranged(self.info, "NHWC").view(self._buffer)
        return value

    def item(self, index: tuple[int, ...]) -> Number:
        """The element at an index in the tensor's own order, by NumPy's rules."""
        if self._quantization is None:
            value: Number = self._array.item(index)
        else:
            value = self._quantization.dequantize(box(self._array, index), index).item(0)
        return value

    def gather(self, columns: Sequence[Array]) -> Array:
        """Many elements, given one array of coordinates for each axis. Rank 0 gives its one."""
        info, itemsize = self.info, self.info.dtype.itemsize
        for axis, column in enumerate(columns):
            # Seen as unsigned, a negative coordinate is too large: one pass finds both faults.
            if (
                column.size
                and column.astype(np.int64, copy=False).view("u8").max() >= info.shape[axis]
            ):
                raise outside(info, axis, int(column.min() if column.min() < 0 else column.max()))
        if not info.count:
            return np.empty(0, self.dtype)
        positions = np.full(len(columns[0]) if columns else 1, info.offset_bytes // itemsize)
        for column, stride in zip(columns, info.strides_bytes, strict=True):
            positions += column.astype(np.int64, copy=False) * (stride // itemsize)
        items = np.frombuffer(self._buffer, info.dtype, info.size_bytes // itemsize)
        values = items.take(positions, mode="clip")
        return self._quantization.dequantize(values, columns) if self._quantization else values

    def block(self, block: Block) -> Array:
        """A box of the tensor. It may be a view of the buffer."""
        values = box(self._array, block)
        return self._quantization.dequantize(values, block) if self._quantization else values

    def array(self) -> Array:
        """The whole tensor in C order. It may be a view of the buffer."""
        return contiguous(self.block((slice(None),) * len(self.shape)))

    def over(self, info: TensorInfo) -> Reader:
        """A reader of other elements of the same buffer."""
        if info is self.info:
            return self
        return Reader(info, self._buffer, self._quantization is not None)

    def named(self, layout: str | None) -> Reader:
        """`layout` names the axes, if the tensor has no names of its own."""
        return self.over(named(self.info, layout))

    def dequantized(self) -> Reader:
        return Reader(self.info, self._buffer, dequantize=True)

    def select(self, selection: Selection, layout: str | None = None) -> Reader:
        """A part, with its axes in `layout`'s order. Axes that the selection picks stay gone."""
        whole = named(self.info, layout)
        part = whole if selection.is_everything else whole.select(selection.picks(whole))
        if layout is not None and self.info.layout is not None:
            picked = set(self.info.layout).union(map(str.upper, selection.named))
            picked -= set(part.layout or "")
            part = arranged(part, "".join(letter for letter in layout if letter not in picked))
        return self.over(part)

    def _point(self, coordinates: Sequence[int], by_name: Mapping[str, int]) -> tuple[int, ...]:
        if len(coordinates) not in _POSITIONAL_AXES or (coordinates and by_name):
            raise InvalidRequest("give (n, h, w, c), (h, w, c), or every axis by name")
        items = by_name or dict(zip(_POSITIONAL_AXES[len(coordinates)], coordinates, strict=True))
        return Selection({key: operator.index(at) for key, at in items.items()}).point(self.info)


class View(Reader):
    """A `Reader` that also writes."""

    __slots__ = ()

    def set(self, *coordinates: int, value: Number, **by_name: int) -> None:
        """Write the element that `at` would read. A value that would not survive is refused."""
        check_writable(self.info, self.info.may_overlap)
        check_buffer_writable(self._array)
        index, stored = self._point(coordinates, by_name), element(value, self.dtype)
        if self._quantization is not None:
            stored = self._quantization.quantize(stored, index, self.info.dtype)
        self._array[index] = stored


def check_buffer_writable(view: Array) -> None:
    if not view.flags.writeable:
        raise ReadOnly("this buffer cannot be written; use a bytearray, or a writable map or array")


def check_writable(info: TensorInfo, read_only: bool) -> None:
    if read_only:
        raise ReadOnly(
            f"the strides {info.strides_bytes} of {info.name} may make elements overlap, so a "
            "write could change others",
            "use {write_buffer} instead",
        )

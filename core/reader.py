"""`Reader` and `View`: at(n, h, w, c) through byte strides, after Samsung ONE's classes."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from core.blocks import Block, box, contiguous, put_points
from core.dtypes import Array, Dtype
from core.errors import InvalidRequest, ReadOnly
from core.features.axes import Axes
from core.features.gather import Gather, GatherOptions
from core.features.points import Outside
from core.features.reduction import Op, Reduction
from core.features.scatter import Scatter, ScatterOptions
from core.formats.lists import from_lists
from core.layout import arranged, named, rearranged
from core.selection import Item, Selection
from core.tensor import Buffer, Shape, TensorInfo
from core.values import Number, element

_POSITIONAL_AXES = {0: "", 3: "hwc", 4: "nhwc"}


class Reader:
    """Reads a tensor in any buffer. With `dequantize`, it gives real values as float32."""

    __slots__ = ("_array", "_last_gather", "_positional", "_quantization", "buffer", "info")

    def __init__(self, info: TensorInfo, buffer: Buffer, dequantize: bool = False) -> None:
        if dequantize and info.quantization is None:
            raise InvalidRequest(f"{info.name} has no quantization", "leave {dequantize} out")
        self.info = info
        self.buffer = buffer
        self._array = info.view(buffer)
        self._quantization = info.quantization if dequantize else None
        self._last_gather: Gather | None = None
        self._positional: Array | None = None  # the axes as N, H, W, C, once `at` has been called

    @property
    def shape(self) -> Shape:
        return self.info.shape

    @property
    def dtype(self) -> Dtype:
        return np.dtype(np.float32) if self._quantization else self.info.dtype

    @property
    def dequantizes(self) -> bool:
        return self._quantization is not None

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
            self._positional = arranged(self.info, "NHWC").view(self.buffer)
        return value

    def item(self, index: tuple[int, ...]) -> Number:
        """The element at an index in the tensor's own order, by NumPy's rules."""
        if self._quantization is None:
            value: Number = self._array.item(index)
        else:
            value = self._quantization.dequantize(box(self._array, index), index).item(0)
        return value

    def gather(
        self,
        points: ArrayLike,
        axes: Axes | None = None,
        *,
        interpolate: Literal["linear"] | None = None,
        outside: Outside | None = None,
        **selection: Item,
    ) -> Array:
        """What lies at points on `axes`, by default the first: shape (points, the other axes).

        Without `axes`, `points` may also be an array for every axis, as `np.nonzero` gives.
        """
        rows, axes = _rows_and_axes(self.info, points, axes)
        options = GatherOptions(axes, Selection(selection), interpolate, outside)
        return self.gatherer(options).read(rows)

    def gatherer(self, options: GatherOptions) -> Gather:
        """The last one is kept: planning costs more than reading a few hundred rows."""
        gather = self._last_gather
        if gather is None or gather.options != options:
            gather = self._last_gather = Gather(self.info, self.buffer, options, self.dequantizes)
        return gather

    def reduce(self, op: Op, over: Axes | None = None, **selection: Item) -> Array:
        """`op` over these axes, by default all. A quantized tensor counts by its real values."""
        reduction = Reduction(self.info, op, over, Selection(selection))
        return reduction.into(np.empty(reduction.shape, reduction.dtype), self.buffer)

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
        return Reader(info, self.buffer, self.dequantizes)

    def named(self, layout: str | None) -> Reader:
        """`layout` names the axes, if the tensor has no names of its own."""
        return self.over(named(self.info, layout))

    def dequantized(self) -> Reader:
        return Reader(self.info, self.buffer, dequantize=True)

    def select(self, selection: Selection, layout: str | None = None) -> Reader:
        """A part, with its axes in `layout`'s order. Axes that the selection picks stay gone."""
        whole = named(self.info, layout)
        part = whole if selection.is_everything else whole.select(selection.picks(whole))
        if layout is None or self.info.layout is None:
            return self.over(part)
        return self.over(rearranged(part, layout, gone={*self.info.layout, *selection.letters}))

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

    def scatter(
        self,
        points: ArrayLike,
        values: ArrayLike,
        axes: Axes | None = None,
        *,
        cast: bool = False,
        quantize: bool = False,
        **selection: Item,
    ) -> None:
        """Write what `gather` would read. One bad point or value changes nothing.

        Of equal points the last wins. An array of another dtype takes `cast` or `quantize`.
        """
        check_writable(self.info, self.info.may_overlap)
        check_buffer_writable(self._array)
        rows, axes = _rows_and_axes(self.info, points, axes)
        quantize = quantize or self.dequantizes
        if not isinstance(values, np.ndarray):
            values = from_lists(values, np.dtype(np.float64) if quantize else self.dtype)
        options = ScatterOptions(axes, Selection(selection), cast, quantize)
        scatter = Scatter(self.info, rows, values, options)
        if quantize or values.dtype != self.info.dtype or np.may_share_memory(values, self._array):
            values = scatter.all_rows()  # any value may be refused, or be overwritten on the way
        put_points(scatter.target.view(self.buffer), scatter.index, values)


def _rows_and_axes(info: TensorInfo, points: Any, axes: Axes | None) -> tuple[Array, Axes]:
    if axes is None and _is_one_array_an_axis(points, rank := len(info.shape)):
        return _as_points(points or np.empty((0, 1), np.int64)).T, range(rank)
    if isinstance(axes, Iterable) and not isinstance(axes, str):
        axes = tuple(axes)  # a list could change under a plan that is kept
    return _as_points(points), (0,) if axes is None else axes


def _is_one_array_an_axis(points: object, rank: int) -> bool:
    if not isinstance(points, list | tuple) or len(points) != rank:
        return False
    return all(isinstance(column, np.ndarray) and column.ndim == 1 for column in points)


def _as_points(points: ArrayLike) -> Array:
    try:
        return np.asarray(points)
    except ValueError:
        raise InvalidRequest("every point takes the same number of coordinates") from None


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

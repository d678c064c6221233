"""From what a user asks for to a checked `TensorInfo`: dense, padded, strided or a sub-tensor."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy.typing as npt

from core.dtypes import parse_dtype
from core.errors import InvalidRequest, OutOfBounds, TooLarge, quoted
from core.layout import parse_layout
from core.limits import MAX_EXTENT, MAX_RANK
from core.quantization import Quantization
from core.tensor import Shape, TensorInfo, dense_strides, without_leading_ones

type Padding = tuple[tuple[int, int], ...]
type PaddingLike = Sequence[Sequence[int]] | Literal["auto"]

_LAYOUT_BY_RANK = {3: "HWC", 4: "NHWC"}


def define(
    dtype: str | npt.DTypeLike,
    shape: Sequence[int],
    *,
    layout: str | None = "default",
    padding: PaddingLike | None = None,
    strides: Sequence[int] | None = None,
    offset: int | None = None,
    size: int | None = None,
    quantization: Quantization | None = None,
    name: str = "the tensor",
) -> TensorInfo:
    """Describe a tensor. `padding` counts elements; `strides`, `offset` and `size` count bytes."""
    dtype = parse_dtype(dtype)
    shape = _checked_shape(shape, dtype.itemsize)
    if strides is None and offset is None and size is None:
        geometry = _padded(shape, dtype.itemsize, resolve_padding(padding, shape))
    elif padding is None:
        geometry = _strided(shape, dtype.itemsize, strides, offset or 0, size)
    else:
        raise InvalidRequest("give either padding, or strides, offset and size; not both")
    quantization = quantization and quantization.checked(dtype, shape)
    info = TensorInfo(dtype, shape, *geometry, _checked_layout(layout, shape), quantization, name)
    if info.offset_bytes + info.span_bytes > info.size_bytes:
        raise OutOfBounds(
            f"the last element ends at byte {info.offset_bytes + info.span_bytes}, past the "
            f"buffer's size of {info.size_bytes}; raise size, or leave it out"
        )
    if max((info.size_bytes, *info.strides_bytes)) > MAX_EXTENT:
        raise TooLarge("the buffer or a stride is more than 2**62 bytes")
    return info


def sub_tensor(
    parent: TensorInfo, origin: Sequence[int], shape: Sequence[int], name: str = "the sub-tensor"
) -> TensorInfo:
    """A box of `shape` in the parent's buffer, whose first element is parent[origin]."""
    shape = _checked_shape(shape, parent.dtype.itemsize)
    _check_one_an_axis("the sub-tensor's shape", shape, parent.shape)
    _check_one_an_axis("origin", origin, parent.shape)
    box = [range(start, start + length) for start, length in zip(origin, shape, strict=True)]
    for axis, (span, length) in enumerate(zip(box, parent.shape, strict=True)):
        if span.start < 0 or span.stop > length:
            raise OutOfBounds(
                f"the box takes {span.start}:{span.stop} on axis {axis}, where {parent.name} "
                f"has 0:{length}; move its origin or make it smaller"
            )
    return replace(parent.select(box), name=name)


def resolve_padding(padding: PaddingLike | None, shape: Sequence[int]) -> Padding | None:
    if padding is None:
        return None
    if padding == "auto":  # Compute Library's TensorInfo::auto_padding
        rows = (4, 4) if len(without_leading_ones(tuple(shape))) > 1 else (0, 0)
        return (*[(0, 0)] * len(shape), rows, (4, 36))[2:]
    _check_one_an_axis("padding", padding, shape)
    if any(len(pair) != 2 or min(pair) < 0 for pair in padding):
        raise InvalidRequest("padding takes [before, after] for each axis, neither one negative")
    return tuple((before, after) for before, after in padding)


def _checked_shape(shape: Sequence[int], itemsize: int) -> Shape:
    if len(shape) > MAX_RANK:
        raise InvalidRequest(f"a tensor has at most {MAX_RANK} axes; got {len(shape)}")
    if any(length < 0 for length in shape):
        raise InvalidRequest(f"no axis has a negative length; got shape {quoted(tuple(shape))}")
    if math.prod(filter(None, shape)) * itemsize > MAX_EXTENT:
        raise TooLarge(f"shape {quoted(tuple(shape))} spans more than 2**62 bytes")
    return tuple(map(int, shape))


def _checked_layout(layout: str | None, shape: Shape) -> str | None:
    if layout is None or layout == "default":
        return layout and _LAYOUT_BY_RANK.get(len(shape))
    layout = parse_layout(layout)
    _check_one_an_axis(f"layout {layout}", layout, shape)
    return layout


def _padded(shape: Shape, itemsize: int, padding: Padding | None) -> tuple[Shape, int, int]:
    padding = padding or ((0, 0),) * len(shape)
    outer = tuple(length + sum(pair) for length, pair in zip(shape, padding, strict=True))
    strides, size = dense_strides(outer, itemsize), math.prod(outer) * itemsize
    offset = sum(before * stride for (before, _), stride in zip(padding, strides, strict=True))
    return strides, min(offset, size), size


def _strided(
    shape: Shape, itemsize: int, strides: Sequence[int] | None, offset: int, size: int | None
) -> tuple[Shape, int, int]:
    strides = dense_strides(shape, itemsize) if strides is None else tuple(strides)
    _check_one_an_axis("strides", strides, shape)
    if any(number < 0 or number % itemsize for number in (*strides, offset)):
        raise InvalidRequest(
            f"strides and offset count bytes, so each is 0 or a positive multiple of the item "
            f"size, {itemsize}; got strides {quoted(strides)} and offset {quoted(offset)}"
        )
    if size is None:
        extents = [length * stride for length, stride in zip(shape, strides, strict=True)]
        last_end = 0 if 0 in shape else sum(extents) - sum(strides) + itemsize
        size = offset + max([last_end, *extents])
    return strides, offset, size


def _check_one_an_axis(what: str, entries: Sequence[object], shape: Sequence[int]) -> None:
    if len(entries) != len(shape):
        raise InvalidRequest(
            f"{what} needs one entry for each of the {len(shape)} axes of {tuple(shape)}; "
            f"got {len(entries)}"
        )

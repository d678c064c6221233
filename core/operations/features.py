"""Feature reads: gather and reduce. The lock is gone before the result is sent.

`empty` allocates a result. It may refuse one by its shape, before anything is read.
"""

import math
from typing import NamedTuple

from core.dtypes import Allocator, Array, Dtype
from core.errors import InvalidRequest
from core.features.axes import Axes, are_letters
from core.features.gather import Gather, GatherOptions
from core.features.points import every_axis
from core.features.reduction import Op, Reduction
from core.formats.array_file import ArrayFile
from core.layout import check_own_order
from core.limits import MAX_RANK, Limits, check_limit
from core.operations.reading import lock_in_turn, point_reader
from core.precondition import TensorRef
from core.reader import Reader
from core.selection import Selection
from core.storage import Store
from core.storage.buffers.waiting import QUICK_BYTES, WouldWait, is_quick
from core.storage.entry import Stamp
from core.tensor import Shape, TensorInfo, dense_strides

_QUICK_POINTS = 16_384
_QUICK_FAULTS_IN_MEMORY, _QUICK_FAULTS_ON_DISK = 2048, 64
_BYTES_A_FAULT = 64 << 10  # Linux maps this much around the page that was asked for
_QUICK_COMPUTED_ELEMENTS = 1 << 17


class Result(NamedTuple):
    """`reader` holds a copy, made of the one version that `stamp` names."""

    reader: Reader
    stamp: Stamp


def gather(
    store: Store,
    tensor: TensorRef,
    points: Array,
    options: GatherOptions,
    empty: Allocator,
    *,
    layout: str | None = None,
    dequantize: bool = False,
    wait: bool = True,
) -> Result:
    with lock_in_turn(store, tensor, wait) as lock:
        reader = point_reader(lock.tensor.reader, layout, dequantize)
        return Result(_gathered(store, reader, points, options, empty, wait), lock.stamp)


def gather_elements(
    store: Store,
    tensor: TensorRef,
    points: Array,
    axes: Axes | None,
    empty: Allocator,
    *,
    layout: str | None = None,
    dequantize: bool = False,
    wait: bool = True,
) -> Result:
    """The gather in which every axis is given."""
    with lock_in_turn(store, tensor, wait) as lock:
        reader = point_reader(lock.tensor.reader, layout, dequantize)
        options = GatherOptions(*every_axis(reader.info, axes))
        return Result(_gathered(store, reader, points, options, empty, wait), lock.stamp)


def reduce(
    store: Store,
    tensor: TensorRef,
    op: Op,
    over: Axes | None,
    selection: Selection,
    empty: Allocator,
    *,
    layout: str | None = None,
    dequantize: bool = False,
    wait: bool = True,
) -> Result:
    """`layout` orders the axes that remain, as in a read of a part."""
    with lock_in_turn(store, tensor, wait) as lock:
        reader = lock.tensor.reader.dequantized() if dequantize else lock.tensor.reader
        if over is not None and not are_letters(over):
            check_own_order(reader.info, layout)
        info = reader.named(layout).info
        reduction = Reduction(info, op, over, selection)
        check_feature_bytes(reduction.shape, reduction.dtype, store.limits)
        if not wait and not (
            is_quick(reduction.part) and reduction.part.count <= _QUICK_COMPUTED_ELEMENTS
        ):
            raise WouldWait
        values = reduction.into(empty(reduction.shape, reduction.dtype), reader.buffer)
    result = _reader_of(values, info.name, reduction.layout)
    if layout is not None and reader.info.layout is not None:
        result = result.arranged(layout, gone={*reader.info.layout, *selection.letters})
    return Result(result, lock.stamp)


def read_points(file: ArrayFile, limits: Limits, empty: Allocator) -> Array:
    if len(file.shape) not in (1, 2) or math.prod(file.shape[1:]) > MAX_RANK + 1:
        raise InvalidRequest(f"the points must have shape (points, axes); got {file.shape}")
    check_limit(file.shape[0], limits.points, "points", "send fewer, or raise {max_points}")
    return file.read_array(empty)


def check_feature_bytes(shape: Shape, dtype: Dtype, limits: Limits) -> None:
    nbytes = math.prod(shape) * dtype.itemsize
    hint = "take fewer at a time, or raise {max_feature_bytes}"
    check_limit(nbytes, limits.feature_bytes, "bytes of features", hint)


def are_quick_to_reach(store: Store, tensor: TensorInfo, points: int) -> bool:
    """Points that lie far apart each cost a page fault, which on a disk may be a read."""
    faults = min(points, tensor.span_bytes // _BYTES_A_FAULT)
    most_faults = _QUICK_FAULTS_IN_MEMORY if store.in_memory else _QUICK_FAULTS_ON_DISK
    return points <= _QUICK_POINTS and faults <= most_faults


def _gathered(
    store: Store,
    reader: Reader,
    points: Array,
    options: GatherOptions,
    empty: Allocator,
    wait: bool,
) -> Reader:
    plan = Gather(reader.info, points, options, reader.dequantizes)
    check_feature_bytes(plan.shape, plan.dtype, store.limits)
    most = QUICK_BYTES // plan.dtype.itemsize
    if options.interpolate or reader.dequantizes:
        most = _QUICK_COMPUTED_ELEMENTS
    if not wait and not (
        plan.elements_read <= most and are_quick_to_reach(store, reader.info, plan.shape[0])
    ):
        raise WouldWait
    return _reader_of(plan.into(empty(plan.shape, plan.dtype), reader.buffer), reader.info.name)


def _reader_of(values: Array, name: str, layout: str | None = None) -> Reader:
    strides = dense_strides(values.shape, values.itemsize)
    info = TensorInfo(values.dtype, values.shape, strides, 0, values.nbytes, layout, name=name)
    return Reader(info, values)

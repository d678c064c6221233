"""Feature reads: gather and reduce. The lock is gone before the result is sent.

`empty` allocates a result. It may refuse one by its shape, before anything is read.
"""

import math
from typing import NamedTuple

from core.dtypes import Allocator, Array, Dtype
from core.errors import InvalidRequest
from core.features.axes import Axes, are_letters
from core.features.gather import GatherOptions
from core.features.points import every_axis
from core.features.reduction import Op, Reduction
from core.formats.array_file import ArrayFile
from core.layout import arranged, check_own_order, rearranged
from core.limits import MAX_RANK, Limits, check_limit
from core.operations.reading import lock_in_turn, point_reader
from core.precondition import TensorRef
from core.reader import Reader
from core.selection import Selection
from core.storage import Store
from core.storage.buffers.waiting import QUICK_BYTES, WouldWait, is_quick
from core.storage.entry import Stamp
from core.tensor import Shape, TensorInfo, dense_info

_QUICK_POINTS = 16_384
_QUICK_FAULTS_IN_MEMORY, _QUICK_FAULTS_ON_DISK = 2048, 64
_BYTES_A_FAULT = 64 << 10  # Linux maps this much around the page that was asked for
_QUICK_COMPUTED_ELEMENTS = 1 << 17


class Result(NamedTuple):
    """`values` is a copy in C order, made of the one version that `stamp` names."""

    values: Array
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
        answer = dense_info(reduction.dtype, reduction.shape, reduction.layout, info.name)
        if layout is not None and reader.info.layout is not None:
            answer = rearranged(answer, layout, gone={*reader.info.layout, *selection.letters})
        values = empty(answer.shape, answer.dtype)
        reduction.into(_in_order(values, answer, reduction.layout), reader.buffer)
        return Result(values, lock.stamp)


def read_points(file: ArrayFile, limits: Limits, empty: Allocator) -> Array:
    if len(file.shape) not in (1, 2) or math.prod(file.shape[1:]) > MAX_RANK + 1:
        raise InvalidRequest(f"the points must have shape (points, axes); got {file.shape}")
    check_limit(file.shape[0], limits.points, "points", "send fewer, or raise {max_points}")
    return file.read_array(empty)


def check_feature_bytes(shape: Shape, dtype: Dtype, limits: Limits) -> None:
    nbytes = math.prod(shape) * dtype.itemsize
    hint = "take fewer at a time, or raise {max_feature_bytes}"
    check_limit(nbytes, limits.feature_bytes, "bytes of features", hint)


def are_quick_to_reach(store: Store, span_bytes: int, points: int) -> bool:
    """Points that lie far apart each cost a page fault, which on a disk may be a read."""
    faults = min(points, span_bytes // _BYTES_A_FAULT)
    most_faults = _QUICK_FAULTS_IN_MEMORY if store.in_memory else _QUICK_FAULTS_ON_DISK
    return points <= _QUICK_POINTS and faults <= most_faults


def _gathered(
    store: Store,
    reader: Reader,
    points: Array,
    options: GatherOptions,
    empty: Allocator,
    wait: bool,
) -> Array:
    plan = reader.gatherer(options)

    def room(shape: Shape, dtype: Dtype) -> Array:
        check_feature_bytes(shape, dtype, store.limits)
        computes = options.interpolate or reader.dequantizes
        most = _QUICK_COMPUTED_ELEMENTS if computes else QUICK_BYTES // dtype.itemsize
        is_small = shape[0] * plan.reads_a_point <= most
        if not (wait or (is_small and are_quick_to_reach(store, plan.span_bytes, shape[0]))):
            raise WouldWait
        return empty(shape, dtype)

    return plan.read(points, room)


def _in_order(values: Array, answer: TensorInfo, layout: str | None) -> Array:
    """A view of the answer's values with the axes of `layout`."""
    if answer.layout == layout:
        return values
    dense = dense_info(answer.dtype, answer.shape, answer.layout, answer.name)
    return arranged(dense, layout or "").view(values)

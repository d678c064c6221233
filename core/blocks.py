"""Walking and copying strided arrays in pieces that stay in the processor's cache."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from core.dtypes import Array
from core.tensor import Shape

type Block = tuple[slice, ...]

_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
_TILE_BYTES = 256 << 10
_POINTS_AT_ONCE = 1 << 16
_CACHE_LINE_BYTES = 64
_CROWDING_STRIDE_BYTES = 512  # rows a multiple of this apart fight over a few of the cache's sets
_SHORT_AXIS = 8  # NumPy's cost for each run outweighs that of a Python loop over so few


def blocks(shape: Shape, most_elements: int) -> Iterator[Block]:
    """Boxes that cover `shape` in C order, each a contiguous run of that order."""
    if 0 < math.prod(shape) <= most_elements:
        return iter([tuple([slice(0, length) for length in shape])])
    return tiles(shape, tile_for(shape, most_elements))


def tile_for(shape: Sequence[int], most_elements: int) -> list[int]:
    tile = []
    for length in reversed(shape):
        tile.append(max(1, min(length, most_elements)))
        most_elements //= length or 1
    return tile[::-1]


def tiles(shape: Shape, tile: Sequence[int]) -> Iterator[Block]:
    if 0 in shape:
        return iter(())
    cuts = (
        [slice(start, min(start + step, length)) for start in range(0, length, step)]
        for length, step in zip(shape, tile, strict=True)
    )
    return itertools.product(*cuts)


def block_shape(block: Block) -> Shape:
    return tuple([part.stop - part.start for part in block])


def box(array: Array, index: Sequence[slice | int]) -> Array:
    """`array[index]`, as a view even at rank 0."""
    with_ellipsis: Any = (*index, ...)
    view: Array = array[with_ellipsis]
    return view


def as_bits(array: Array) -> Array:
    """NumPy moves unsigned integers fastest, and changes none of their bits."""
    return array.view(_UNSIGNED.get(array.itemsize, array.dtype))


def contiguous(array: Array) -> Array:
    """`array` in C order: itself if it is already, else a copy."""
    if array.flags.c_contiguous:
        return array
    dense = np.empty(array.shape, array.dtype)
    copy(dense, array)
    return dense


def copy(target: Array, source: Array) -> None:
    """`target[...] = source`, bit for bit within one dtype, and fast in any orders of axes."""
    if target.dtype == source.dtype:
        target, source = as_bits(target), as_bits(source)
    if target.size <= 4096 or (target.flags.c_contiguous and source.flags.c_contiguous):
        target[...] = source
        return
    target, source = target.squeeze(), source.squeeze()
    order = _fastest_first(target)[::-1]
    target, source = target.transpose(order), source.transpose(order)
    if _fastest_first(source)[0] == source.ndim - 1:
        target, source = _with_short_runs_as_items(target, source)
        target[...] = source
    else:
        _transpose(target, source)


def _fastest_first(array: Array) -> list[int]:
    return sorted(range(array.ndim), key=lambda axis: abs(array.strides[axis]) or math.inf)


def _with_short_runs_as_items(target: Array, source: Array) -> tuple[Array, Array]:
    """A short run moves faster as one item."""
    run_bytes = target.shape[-1] * target.itemsize
    dense = target.strides[-1] == source.strides[-1] == target.itemsize
    if 0 < run_bytes <= 256 and dense and target.dtype == source.dtype:
        return target.view(f"V{run_bytes}")[..., 0], source.view(f"V{run_bytes}")[..., 0]
    return target, source


def _transpose(target: Array, source: Array) -> None:
    """The target's fastest axis is the last; the source's is another."""
    shape = _tile_shape(source)
    crowded = source.strides[-1] % _CROWDING_STRIDE_BYTES == 0 and shape[-1] > _SHORT_AXIS
    spread = _spread_tile(shape, source) if crowded else None
    for tile in tiles(target.shape, shape):
        piece = source[tile]
        if spread is not None:
            piece = spread[tuple(map(slice, piece.shape))]
            piece[...] = source[tile]
        _copy_tile(target[tile], piece)


def _tile_shape(source: Array) -> list[int]:
    """Grow a tile along the side, the target's or the source's, whose runs are shorter."""
    tile = [1] * source.ndim

    def run_and_next_axis(order: Sequence[int]) -> tuple[int, int]:
        at = next(at for at, axis in enumerate(order) if tile[axis] < source.shape[axis])
        return math.prod(tile[axis] for axis in order[: at + 1]), order[at]

    orders = range(source.ndim)[::-1], _fastest_first(source)
    while math.prod(tile) < min(source.size, _TILE_BYTES // source.itemsize // 2 + 1):
        _, axis = min(map(run_and_next_axis, orders))
        tile[axis] = min(tile[axis] * 2, source.shape[axis])
    return tile


def _spread_tile(shape: Sequence[int], source: Array) -> Array:
    """Room for a tile in the source's order, whose last axis steps an odd number of cache lines."""
    strides, size = [0] * source.ndim, source.itemsize
    for axis in _fastest_first(source):
        if axis == source.ndim - 1:
            size = (-(-size // _CACHE_LINE_BYTES) | 1) * _CACHE_LINE_BYTES
        strides[axis], size = size, size * shape[axis]
    return np.ndarray(shape, source.dtype, np.empty(size, np.uint8), 0, strides)


def _copy_tile(target: Array, source: Array) -> None:
    if target.shape[-1] <= _SHORT_AXIS:
        for position in range(target.shape[-1]):
            target[..., position] = source[..., position]
    else:
        target[...] = source


def put_points(target: Array, index: Array, values: Array) -> None:
    """`target[tuple(index)] = values`, where the last of equal points wins.

    `index` has a row of coordinates for each of the target's first axes, all within bounds.
    """
    if target.dtype == values.dtype:
        target, values = as_bits(target), as_bits(values)
    for start in range(0, len(values), _POINTS_AT_ONCE):
        columns = index[:, start : start + _POINTS_AT_ONCE]
        rows = values[start : start + _POINTS_AT_ONCE]
        _put(target, columns, rows)
        # NumPy does not promise which of two assignments to one place is the one that stays.
        if len(last := _last_of_repeated(columns, target.shape)):
            for tile in blocks((len(last), *rows.shape[1:]), _TILE_BYTES):
                chosen = last[tile[0]]
                rest: Any = (..., *tile[1:])
                _put(target[rest], columns[:, chosen], rows[rest][chosen])


def _put(target: Array, index: Array, rows: Array) -> None:
    if target.ndim > len(index):
        target, rows = _with_short_runs_as_items(target, rows)
    target[tuple(index)] = rows


def _last_of_repeated(index: Array, shape: Shape) -> Array:
    """For each point that comes more than once, where it comes last."""
    positions = np.ravel_multi_index(tuple(index), shape[: len(index)])
    ordered = np.sort(positions)
    differs = ordered[1:] != ordered[:-1]
    if differs.all():
        return np.empty(0, np.int64)
    bounds = np.flatnonzero(np.concatenate([[True], differs, [True]]))
    last = np.maximum.reduceat(np.argsort(positions), bounds[:-1])
    repeated: Array = last[bounds[1:] - bounds[:-1] > 1]
    return repeated

"""Walking and copying strided arrays in pieces that stay in the processor's cache."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from core.dtypes import Array
from core.tensor import Shape

Block: TypeAlias = tuple[slice, ...]

_TILE_BYTES = 256 << 10
_SHORT_AXIS = 8  # NumPy's cost for each run outweighs that of a Python loop over so few


def blocks(shape: Shape, most_elements: int) -> Iterator[Block]:
    """Boxes that cover `shape` in C order, each a contiguous run of that order."""
    tile = []
    for length in reversed(shape):
        tile.append(max(1, min(length, most_elements)))
        most_elements //= length or 1
    return tiles(shape, tile[::-1])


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


def contiguous(array: Array) -> Array:
    """`array` in C order: itself if it is already, else a copy."""
    if array.flags.c_contiguous:
        return array
    dense = np.empty(array.shape, array.dtype)
    copy(dense, array)
    return dense


def copy(target: Array, source: Array) -> None:
    """`target[...] = source`, bit for bit, and fast when their axes lie in different orders."""
    if target.itemsize <= 8:
        bits = f"u{target.itemsize}"
        target, source = target.view(bits), source.view(bits)
    if target.size <= 4096 or (target.flags.c_contiguous and source.flags.c_contiguous):
        target[...] = source
        return
    target, source = target.squeeze(), source.squeeze()
    order = _fastest_first(target)[::-1]
    target, source = target.transpose(order), source.transpose(order)
    if _fastest_first(source)[0] == source.ndim - 1:
        _copy_runs(target, source)
        return
    for tile in tiles(target.shape, _tile_shape(source)):
        _copy_tile(target[tile], source[tile])


def _fastest_first(array: Array) -> list[int]:
    return sorted(range(array.ndim), key=lambda axis: abs(array.strides[axis]) or math.inf)


def _copy_runs(target: Array, source: Array) -> None:
    run_bytes = target.shape[-1] * target.itemsize
    if run_bytes <= 256 and target.strides[-1] == source.strides[-1] == target.itemsize:
        run = f"V{run_bytes}"  # a short run moves faster as one item
        target, source = target.view(run), source.view(run)
    target[...] = source


def _tile_shape(source: Array) -> list[int]:
    """Grow a tile in turn along the fastest axes of the target (the last) and of the source."""
    tile = [1] * source.ndim
    orders = (range(source.ndim)[::-1], _fastest_first(source))
    for order in itertools.cycle(orders):
        axis = next((axis for axis in order if tile[axis] < source.shape[axis]), None)
        if axis is None or math.prod(tile) * source.itemsize * 2 > _TILE_BYTES:
            break
        tile[axis] = min(tile[axis] * 2, source.shape[axis])
    return tile


def _copy_tile(target: Array, source: Array) -> None:
    if target.shape[-1] <= _SHORT_AXIS:
        for position in range(target.shape[-1]):
            target[..., position] = source[..., position]
    else:
        target[...] = source

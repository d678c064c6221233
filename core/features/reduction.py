"""Reduce: a sum, a mean or an extreme over some axes, a block at a time."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple, get_args

import numpy as np

from core.blocks import Block, block_shape, box, contiguous, copy, tile_for, tiles
from core.cancellation import check_cancelled
from core.dtypes import Array, Dtype, widened
from core.errors import InvalidRequest, UnsupportedDtype, quoted
from core.features.axes import Axes, Split, as_array, find_axes
from core.selection import Selection
from core.tensor import Buffer, TensorInfo

type Op = Literal["sum", "mean", "min", "max", "absmax", "argmax"]

OPS: tuple[str, ...] = get_args(Op.__value__)

_BLOCK_ELEMENTS = 1 << 17
_SHORT_RUN = 24  # NumPy pays for each run of a reduction, so shorter ones are better transposed
_SHRINK = 2.0**-64  # no sum of values that are scaled by this overflows


class Reduction:
    """Knows the result's shape and dtype before anything is read."""

    def __init__(self, tensor: TensorInfo, op: Op, over: Axes | None, selection: Selection) -> None:
        if op not in OPS:
            raise InvalidRequest(f"op is one of {', '.join(OPS)}; got {quoted(op)}")
        if over is None:
            picks = selection.picks(tensor)
            over = [axis for axis, pick in enumerate(picks) if isinstance(pick, range)]
        self._op = op
        self._split = split = Split.of(tensor, find_axes(tensor, over), selection)
        self.shape = split.rest_shape
        self.dtype = _result_dtype(tensor, op)
        self.layout = tensor.layout and "".join(tensor.layout[axis] for axis in split.rest)
        self.part = split.part
        self._count = math.prod(split.named_shape)
        if op == "argmax" and len(split.named) != 1:
            raise InvalidRequest(
                f"argmax takes one axis, not {len(split.named)}", "name it with {over=}"
            )
        if not self._count and op not in ("sum", "mean"):
            raise InvalidRequest(f"the selection is empty along the axes to reduce: it has no {op}")

    def into(self, out: Array, buffer: Buffer) -> Array:
        """Fill an array of the result's shape and dtype."""
        if not self._count:
            out[...] = 0 if self._op == "sum" else np.nan
            return out
        walk = _Walk(self._split, buffer)
        with np.errstate(all="ignore"):
            for within in walk.result_blocks():
                copy(box(out, within), self._reduced(walk, within).reshape(block_shape(within)))
        return out

    def _reduced(self, walk: _Walk, within: Block) -> Array:
        match self._op:
            case "sum":
                return _sum(walk, within, 1)
            case "mean":
                return _sum(walk, within, self._count)
            case "argmax":
                positions = self._split.positions(self._split.named[0])
                return positions.start + positions.step * _argmax(walk, within)
            case "absmax":
                return _extreme(np.maximum, map(_magnitudes, walk.pieces(within)))
            case _:
                return _extreme(
                    np.minimum if self._op == "min" else np.maximum, walk.pieces(within)
                )


def _result_dtype(tensor: TensorInfo, op: Op) -> Dtype:
    dtype: Dtype = np.dtype(np.float32) if tensor.quantization else tensor.dtype
    if op in ("sum", "mean"):
        return np.dtype(np.complex128 if dtype.kind == "c" else np.float64)
    if op == "absmax" and dtype.kind == "c":
        return np.finfo(dtype).dtype
    if op == "absmax" and dtype.kind == "i":  # int8 does not hold the magnitude of -128
        return np.dtype(f"u{dtype.itemsize}")
    if dtype.kind == "c":
        raise UnsupportedDtype(
            f"{tensor.name} is {dtype}, and complex numbers have no order", "use {op=absmax}"
        )
    return np.dtype(np.int64) if op == "argmax" else dtype


class _Piece(NamedTuple):
    """Real values, whose first `axes` axes are to be reduced."""

    values: Array
    axes: int

    def reduced(self, ufunc: np.ufunc, dtype: type | None = None) -> Array:
        result: Array = ufunc.reduce(self.values, tuple(range(self.axes)), dtype, out=...)
        return result


class _Walk:
    """The part in tiles that follow the order of its memory."""

    def __init__(self, split: Split, buffer: Buffer) -> None:
        self._split, self._array = split, split.part.view(buffer)
        shape, strides = split.part.shape, split.part.strides_bytes
        self._order = sorted(range(len(shape)), key=lambda axis: -abs(strides[axis]))
        lengths = tile_for([shape[axis] for axis in self._order], _BLOCK_ELEMENTS)
        self._tile = [lengths[self._order.index(axis)] for axis in range(len(shape))]
        self._order = self._working_order()
        self._back = [self._order.index(axis) for axis in range(len(shape))]
        self.may_overflow = split.part.dtype in (np.float64, np.complex128)

    def result_blocks(self) -> Iterator[Block]:
        return tiles(self._split.rest_shape, self._tile[len(self._split.named) :])

    def pieces(self, within: Block) -> Iterator[_Piece]:
        """All that goes into one block of the result."""
        split, axes = self._split, len(self._split.named)
        for named in tiles(split.named_shape, self._tile[:axes]):
            check_cancelled()
            block = (*named, *within)
            stored = contiguous(box(self._array, block).transpose(self._order))
            yield _Piece(self._real(stored, block).transpose(self._back), axes)

    def _real(self, stored: Array, block: Block) -> Array:
        split, quantization = self._split, self._split.tensor.quantization
        if quantization is None:
            return widened(stored.reshape(-1)).reshape(stored.shape)
        if quantization.axis is None:
            return quantization.dequantize(stored, ())
        along, axes = split.positions(quantization.axis), [*split.named, *split.rest]
        shape = [1] * stored.ndim
        if quantization.axis in axes:
            at = axes.index(quantization.axis)
            along, shape[self._back[at]] = along[block[at]], -1
        index = [as_array(along).reshape(shape)] * len(split.tensor.shape)
        return quantization.dequantize(stored, index)

    def _working_order(self) -> list[int]:
        """Memory's order, unless that ends in a short run of reduced axes or of kept ones."""
        axes = len(self._split.named)
        order = [axis for axis in self._order if self._tile[axis] > 1]
        run: list[int] = []
        while order and (not run or (order[-1] < axes) == (run[0] < axes)):
            run.insert(0, order.pop())
        if math.prod(self._tile[axis] for axis in run) >= _SHORT_RUN:
            return self._order
        return run + [axis for axis in self._order if axis not in run]


def _sum(walk: _Walk, within: Block, divisor: int) -> Array:
    total = _total(walk.pieces(within), divisor)
    if not walk.may_overflow or np.isfinite(total).all():
        return total
    shrunk = (_Piece(_scaled(values, _SHRINK), axes) for values, axes in walk.pieces(within))
    return np.where(np.isfinite(total), total, _scaled(_total(shrunk, divisor), 1 / _SHRINK))


def _total(pieces: Iterator[_Piece], divisor: int) -> Array:
    first = next(pieces)
    wide = np.complex128 if first.values.dtype.kind == "c" else np.float64
    total = first.reduced(np.add, wide)
    for piece in pieces:
        total += piece.reduced(np.add, wide)
    if divisor > 1:
        total /= divisor
    return total


def _scaled(values: Array, factor: float) -> Array:
    """Complex numbers part by part: their product would make NaN of an infinity's other part."""
    scaled = np.array(values)
    scaled.real *= factor
    if scaled.dtype.kind == "c":
        scaled.imag *= factor
    return scaled


def _extreme(ufunc: np.ufunc, pieces: Iterator[_Piece]) -> Array:
    extreme = next(pieces).reduced(ufunc)
    for piece in pieces:
        ufunc(extreme, piece.reduced(ufunc), out=extreme)
    return extreme


def _magnitudes(piece: _Piece) -> _Piece:
    magnitudes = np.abs(piece.values, out=...)
    if magnitudes.dtype.kind == "i":
        magnitudes = magnitudes.view(f"u{magnitudes.itemsize}")
    return _Piece(magnitudes, piece.axes)


def _argmax(walk: _Walk, within: Block) -> Array:
    """As NumPy has it: the first NaN, or else the first of the largest."""
    pieces = walk.pieces(within)
    piece = next(pieces)
    (found, best), start = _first_largest(piece), len(piece.values)
    for piece in pieces:
        position, largest = _first_largest(piece)
        better = ~(largest <= best) & (best == best)
        np.copyto(found, start + position, where=better)
        np.copyto(best, largest, where=better)
        start += len(piece.values)
    return found


def _first_largest(piece: _Piece) -> tuple[Array, Array]:
    """Its position along the first axis, and its value."""
    values = piece.values
    if values.strides[0] == values.itemsize:
        position = values.argmax(axis=0, keepdims=True)
        return position[0, ...], np.take_along_axis(values, position, 0)[0, ...]
    # Along any other axis, argmax would transpose a copy and then take one short run at a time.
    largest = piece.reduced(np.maximum)
    matches = values == largest
    if (largest != largest).any():
        matches |= values != values
    from_end = np.arange(len(values), 0, -1, dtype=np.min_scalar_type(len(values)))
    first = (matches * from_end.reshape(-1, *[1] * largest.ndim)).max(axis=0)
    return np.subtract(len(values), first, dtype=np.int64, out=...), largest

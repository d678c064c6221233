"""A tensor as pixels: a heat map, a sheet of channels, or colour. Encoding is the caller's job."""

import bisect
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from core.blocks import Block, block_shape, blocks, contiguous
from core.cancellation import check_cancelled
from core.dtypes import Allocator, Array
from core.errors import InvalidRequest, TooLarge
from core.inspection.comparison import check_not_empty
from core.inspection.difference import absolute_errors
from core.inspection.pairing import real_values
from core.inspection.part import BLOCK_ELEMENTS, Part, numbers
from core.inspection.scale import (
    GAP,
    LEVELS,
    NAN,
    NEGINF,
    POSINF,
    SPECIAL_COLOURS,
    Scale,
    special_levels,
)
from core.inspection.tally import Tally
from core.memory import reserve_memory
from core.reader import Reader
from core.tensor import Shape

_LONGEST_SIDE = 1_000_000  # libpng's default limit
_PERCENTILE_SAMPLE = 1_000_000
_SHORT_STEP = 16  # up to here, a Python step for each offset beats NumPy's cost for each cell


class Drawing(NamedTuple):
    """How to draw. `size` bounds the longer side, in pixels; `by` is the channels' axis.

    With `percentile=99`, the scale runs from the 1st to the 99th, unless `low` or `high` is given.
    """

    most_pixels: int
    rgb: bool = False
    low: float | None = None
    high: float | None = None
    size: int | None = None
    by: str | None = None
    percentile: float | None = None


@dataclass(slots=True)
class Picture:
    pixels: Array  # uint8: (height, width) of indexes into `levels`, or (height, width, 4) of RGBA
    levels: Array | None
    low: float
    high: float
    shrink: int  # a pixel covers this many elements along each side
    columns: int  # of a sheet; channels go left to right, one pixel apart


class _Planes(NamedTuple):
    """Values to draw. `axes` are those of `shape` that serve as channel, row and column."""

    shape: Shape
    axes: tuple[int, int, int]
    read: Callable[[Block], Array]

    @property
    def lengths(self) -> Shape:
        return tuple(self.shape[axis] for axis in self.axes)

    def blocks(self) -> Iterator[tuple[Block, Array]]:
        for block in blocks(self.shape, BLOCK_ELEMENTS):
            check_cancelled()
            yield block, self.read(block)


def draw(part: Part, expected: Reader | None, how: Drawing, empty: Allocator) -> Picture:
    """With `expected`, the picture is of the absolute error. `empty` allocates large arrays."""
    check_not_empty(part)
    planes = _planes(part.reader, expected, how.rgb, None if how.by is None else part.axis(how.by))
    channels, height, width = planes.lengths
    columns, shrink = _arrangement(1 if how.rgb else channels, height, width, how)
    as_stored = how.rgb and part.reader.dtype == np.uint8 and expected is None
    with np.errstate(all="ignore"):
        low, high, mean = _value_range(planes, how, (0, 255) if as_stored else None)
        cells = -(-height // shrink), -(-width // shrink)
        if how.rgb:
            pixels = empty((*cells, 4), np.dtype(np.uint8))
            _draw_colour(planes, Scale(low, high, mean, 256), shrink, pixels)
            return Picture(pixels, None, low, high, shrink, 1)
        scale = Scale(low, high, mean, LEVELS)
        ranks = np.zeros((channels, *cells), np.uint8)
        for block, values in planes.blocks():
            _keep_highest(ranks, planes, block, scale.ranks(values, shrink > 1), shrink)
    levels = scale.level_of_rank if shrink > 1 else np.arange(256)
    return Picture(_sheet(ranks, columns), levels, low, high, shrink, columns)


def _planes(reader: Reader, expected: Reader | None, rgb: bool, by: int | None) -> _Planes:
    info, rank = reader.info, len(reader.shape)
    kept: list[int | None] = list(range(rank))
    for axis in range(rank):
        if len(kept) > 3 and info.shape[axis] == 1 and axis != by:
            kept.remove(axis)
    if len(kept) > 3:
        first = f"{info.layout[0].lower()}=0" if info.layout else "index=0"
        raise InvalidRequest(
            f"an image shows two or three axes, but the selection of {info.name} has shape "
            f"{info.shape}; pick one position on the others, as with {first}"
        )
    letters = "".join(info.layout[axis] for axis in kept if info.layout and axis is not None)
    kept = [*[None] * (3 - len(kept)), *kept]
    actual = reader.over(info.with_axes(kept))
    usual = _channel_axis(actual.shape, letters if len(letters) == 3 else "", rgb)
    channel = usual if by is None else kept.index(by)
    row, column = (axis for axis in range(3) if axis != channel)
    if rgb and actual.shape[channel] != 3:
        raise InvalidRequest(
            f"a colour picture needs three channels, but the selection of {info.name} has shape "
            f"{info.shape}; choose three, as with c=0:3"
        )
    other = expected and expected.over(expected.info.with_axes(kept))

    def read(block: Block) -> Array:
        if other is None:
            return numbers(actual, block).reshape(block_shape(block))
        real = real_values(actual, other)
        return absolute_errors(real(actual, block), real(other, block)).reshape(block_shape(block))

    return _Planes(actual.shape, (channel, row, column), read)


def _channel_axis(shape: Shape, letters: str, rgb: bool) -> int:
    """C; or the axis beside H and W; or, for colour, a last axis of three; or the first."""
    if "H" in letters and "W" in letters:
        return next(axis for axis, letter in enumerate(letters) if letter not in "HW")
    if "C" in letters and (rgb or shape[0] != 1):
        return letters.index("C")
    return 2 if rgb and shape[2] == 3 else 0


def _arrangement(channels: int, height: int, width: int, how: Drawing) -> tuple[int, int]:
    """The columns of a roughly square sheet, and the least shrinking that fits the limits."""
    columns = min(channels, max(1, math.ceil(math.sqrt(channels * height / width))))
    rows = -(-channels // columns)

    def fits(shrink: int) -> bool:
        sides = rows * (-(-height // shrink) + 1) - 1, columns * (-(-width // shrink) + 1) - 1
        longest = min(how.size or _LONGEST_SIDE, _LONGEST_SIDE)
        return math.prod(sides) <= how.most_pixels and max(sides) <= longest

    factors = range(1, max(height, width) + 1)
    if not fits(factors[-1]):
        raise TooLarge(f"{channels:,} channels do not fit one image; select fewer, as with c=0:64")
    return columns, factors[bisect.bisect_left(factors, True, key=fits)]


def _value_range(
    planes: _Planes, how: Drawing, default: tuple[float, float] | None
) -> tuple[float, float, float]:
    """The ends of the scale, and the mean, which steers the shrinking."""
    tally = Tally()
    for _, values in planes.blocks():
        tally.add(0, values.reshape(-1))
    if not tally.finite:
        low, high = 0.0, 0.0
    elif how.percentile is not None:
        low, high = _percentiles(planes, tally, how.percentile)
    else:
        low, high = default or (float(tally.min.value), float(tally.max.value))
    low = low if how.low is None else how.low
    high = max(high, low) if how.high is None else how.high
    if how.low is not None and high < low:
        raise InvalidRequest(f"vmin={low} lies above vmax={high}; swap them")
    return min(low, high), high, float(tally.mean)


def _percentiles(planes: _Planes, tally: Tally, upper: float) -> tuple[float, float]:
    """Of the finite values, or of a fixed random sample of them if they are many."""
    if upper == 100:
        return float(tally.min.value), float(tally.max.value)
    reserve_memory(3 * 8 * min(tally.finite, _PERCENTILE_SAMPLE))
    share, rng = _PERCENTILE_SAMPLE / tally.finite, np.random.default_rng(0)
    pieces = []
    for _, values in planes.blocks():
        finite = values.compress(np.isfinite(values).reshape(-1))
        pieces.append(finite if share >= 1 else rng.choice(finite, math.ceil(finite.size * share)))
    low, high = np.percentile(np.concatenate(pieces), [100 - upper, upper], method="nearest")
    return float(low), float(high)


def _keep_highest(canvas: Array, planes: _Planes, block: Block, ranks: Array, shrink: int) -> None:
    """Put a block's ranks into `canvas`, whose axes are channel, row and column."""
    ranks, place = ranks.transpose(planes.axes), [block[axis] for axis in planes.axes]
    for axis in (1, 2) if shrink > 1 else ():
        ranks = _pooled(ranks.swapaxes(0, axis), place[axis].start, shrink).swapaxes(0, axis)
        place[axis] = slice(start := place[axis].start // shrink, start + ranks.shape[axis])
    cells = canvas[tuple(place)]
    np.maximum(cells, contiguous(ranks), out=cells)


def _pooled(ranks: Array, start: int, shrink: int) -> Array:
    """The highest of every `shrink` along the first axis, which begins at element `start`."""
    lead = start % shrink
    if shrink > _SHORT_STEP:
        return np.maximum.reduceat(ranks, np.arange(-lead, len(ranks), shrink).clip(0))
    pooled = np.zeros_like(ranks[: -(-(lead + len(ranks)) // shrink)])
    for offset in range(min(shrink, len(ranks))):
        every = ranks[offset::shrink]
        cells = pooled[(lead + offset) // shrink :][: len(every)]
        np.maximum(cells, every, out=cells)
    return pooled


def _draw_colour(planes: _Planes, scale: Scale, shrink: int, pixels: Array) -> None:
    pixels[...] = 0
    canvas = pixels.transpose(2, 0, 1)
    for block, values in planes.blocks():
        _keep_highest(canvas[:3], planes, block, scale.ranks(values, shrink > 1), shrink)
        if (special := special_levels(values)) is not None:
            channel = planes.axes[0]  # alpha holds the special level until the end
            merged = (*block[:channel], slice(0, 1), *block[channel + 1 :])
            _keep_highest(canvas[3:], planes, merged, special.max(channel, keepdims=True), shrink)
    for block in blocks(pixels.shape[:2], BLOCK_ELEMENTS):
        rows = pixels[block]
        if shrink > 1:
            rows[..., :3] = scale.level_of_rank.astype(np.uint8).take(rows[..., :3])
        if rows[..., 3].any():
            for level in (NEGINF, POSINF, NAN):
                rows[rows[..., 3] == level, :3] = SPECIAL_COLOURS[level]
        rows[..., 3] = 255


def _sheet(ranks: Array, columns: int) -> Array:
    channels, height, width = ranks.shape
    if channels == 1:
        return ranks.reshape(height, width)
    rows = -(-channels // columns)
    sheet = np.full((rows, height + 1, columns, width + 1), GAP, np.uint8)
    for row in range(rows):
        tiles = ranks[row * columns : (row + 1) * columns]
        sheet[row, :height, : len(tiles), :width] = tiles.transpose(1, 0, 2)
    return sheet.reshape(rows * (height + 1), -1)[:-1, :-1]

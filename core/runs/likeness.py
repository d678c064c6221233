"""How alike each layer of one run is to each of another, judged by a fixed sample of elements."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import batched
from typing import NamedTuple

import numpy as np

from core.cancellation import check_cancelled
from core.dtypes import Allocator, Array, widened
from core.reader import Reader
from core.tensor import Shape, TensorInfo, without_leading_ones

type Pair = tuple[int, int]  # a row and a column of the tables

SAMPLE_ELEMENTS = 4096
DECIBEL = 100  # the tables hold hundredths, so that equal scores are equal exactly
MARGIN = 6 * DECIBEL  # one likeness is clearly better than another
RELATED_SCORE = 20 * DECIBEL  # unrelated layers stay below this
NEARBY = 8  # layers

_MOST_DB = 100  # beyond this, rounding decides
_CONSTANT_DB = 10  # any two masks or zero-filled tensors agree, so that says little
ENOUGH_ELEMENTS = 16  # fewer correlate by chance
_SAMPLES_AT_ONCE = 256


class Layer(NamedTuple):
    """`sample(by_name)` gives `sample_of` its tensor."""

    shape: Shape
    layout: str | None
    quantized: bool
    sample: Callable[[bool], Array]


class Likeness(NamedTuple):
    """Tables of uint16, with a row for each of our layers and a column for each of theirs."""

    score: Array  # the worth of the pair; 0 where the shapes do not fit, and else at least 1 dB
    nearness: Array  # the power of the two over that of their difference


def likeness(ours: Sequence[Layer], theirs: Sequence[Layer], empty: Allocator) -> Likeness:
    tables = empty((2, len(ours), len(theirs)), np.dtype(np.uint16))
    tables[...] = 0
    groups = list(_groups(ours, theirs))
    most = max((len(columns) for _, _, columns in groups), default=0)
    room = empty((most, SAMPLE_ELEMENTS), np.dtype(np.float32))
    for by_name, rows, columns in groups:
        tiles = [
            (tile, _Samples.of([theirs[at] for at in tile], by_name, room[start:]))
            for start, tile in _tiles(columns)
        ]
        for _, row_tile in _tiles(rows):
            layers = [ours[at] for at in row_tile]
            left = _Samples.of(layers, by_name, np.empty((len(layers), SAMPLE_ELEMENTS), "f4"))
            for column_tile, right in tiles:
                check_cancelled()
                tables[:, *np.ix_(row_tile, column_tile)] = _scores(left, right)
    return Likeness(tables[0], tables[1])


def sample_of(reader: Reader, by_name: bool) -> Array:
    """Finite float64 values from the same places in any two tensors that can be compared."""
    if not reader.info.count:
        return np.zeros(0)
    info = _in_common_order(reader.info, by_name)
    values = reader.over(info).block((slice(None),) * len(info.shape))[sampled_places(info.shape)]
    if info.quantization is not None:
        values = info.quantization.dequantize(values, sampled_places(info.shape))
    values = widened(values)
    if values.dtype.kind == "c":
        values = values.real / 2 + values.imag / 2
    return np.asarray(np.where(np.isfinite(values), values, 0), np.float64)


def sample_size(shape: Shape) -> int:
    return min(math.prod(shape), SAMPLE_ELEMENTS)


def resemble(ours: Layer, theirs: Layer) -> bool:
    """Whether one is plainly the other, but for a factor or for a few elements."""
    by_name = bool(ours.layout and theirs.layout)
    a, b = ours.sample(by_name), theirs.sample(by_name)
    with np.errstate(over="ignore"):
        differing = np.count_nonzero(np.abs(a - b) > 1e-3 * np.abs(b))
    if differing <= np.count_nonzero(b) / 10:
        return True
    correlation = float(_decomposed(a)[0] @ _decomposed(b)[0])
    return len(a) >= ENOUGH_ELEMENTS and 1 - correlation**2 < 1e-5


def _groups(
    ours: Sequence[Layer], theirs: Sequence[Layer]
) -> Iterator[tuple[bool, list[int], list[int]]]:
    """Rows and columns whose shapes all fit each other, and whether they do so by axis name."""
    groups: dict[tuple[str, object], tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for row, layer in enumerate(ours):
        shape = without_leading_ones(layer.shape)
        if layer.layout:
            groups["both named", _named_lengths(layer)][0].append(row)
        groups["ours named" if layer.layout else "ours unnamed", shape][0].append(row)
    for column, layer in enumerate(theirs):
        shape = without_leading_ones(layer.shape)
        groups["ours unnamed", shape][1].append(column)
        if layer.layout:
            groups["both named", _named_lengths(layer)][1].append(column)
        else:
            groups["ours named", shape][1].append(column)
    for (kind, _), (rows, columns) in groups.items():
        if rows and columns:
            yield kind == "both named", rows, columns


def _named_lengths(layer: Layer) -> frozenset[tuple[str, int]]:
    axes = zip(layer.layout or "", layer.shape, strict=True)
    return frozenset((letter, length) for letter, length in axes if length != 1)


def _in_common_order(info: TensorInfo, by_name: bool) -> TensorInfo:
    """Without axes of length 1, but with one axis at least."""
    axes = [axis for axis, length in enumerate(info.shape) if length != 1]
    if by_name and info.layout:
        axes.sort(key=info.layout.__getitem__)
    return info.with_axes(axes or [None])


@lru_cache(maxsize=32)
def sampled_places(shape: Shape) -> tuple[Array, ...]:
    """Random ones: a regular step could land on one channel every time."""
    count = math.prod(shape)
    chosen = np.random.default_rng(0).choice(count, sample_size(shape), replace=False)
    return tuple(np.unravel_index(np.sort(chosen), shape))


def _tiles(indexes: list[int]) -> Iterator[tuple[int, tuple[int, ...]]]:
    starts = range(0, len(indexes), _SAMPLES_AT_ONCE)
    return zip(starts, batched(indexes, _SAMPLES_AT_ONCE, strict=False), strict=True)


class _Samples(NamedTuple):
    """Each is its norm × (`spread` × `pattern` + `offset` × a constant vector of norm 1)."""

    patterns: Array  # a row each, with mean 0 and norm 1; or zeros, for a constant
    spreads: Array
    offsets: Array
    log_norms: Array

    @classmethod
    def of(cls, layers: Sequence[Layer], by_name: bool, room: Array) -> _Samples:
        patterns = room[: len(layers), : sample_size(layers[0].shape)]
        figures = np.empty((3, len(layers)))
        for at, layer in enumerate(layers):
            check_cancelled()
            patterns[at], *figures[:, at] = _decomposed(layer.sample(by_name))
        return cls(patterns, *figures)

    def unit_patterns(self) -> Array:
        """In float64, and with the norm that rounding to float32 had spoiled."""
        patterns = self.patterns.astype(np.float64)
        patterns /= np.sqrt(np.vecdot(patterns, patterns)).clip(0.5)[:, None]
        return patterns


def _decomposed(sample: Array) -> tuple[Array, float, float, float]:
    """One sample's entries in `_Samples`."""
    peak = float(np.abs(sample).max(initial=0))
    if not peak:
        return sample, 0.0, 1.0, -1000.0
    sample = sample / peak  # so that no square overflows
    mean = float(sample.mean())
    sample -= mean
    spread, offset = math.sqrt(sample @ sample), mean * math.sqrt(len(sample))
    norm = math.hypot(spread, offset)
    return sample / (spread or 1), spread / norm, offset / norm, math.log(norm) + math.log(peak)


def _scores(left: _Samples, right: _Samples) -> tuple[Array, Array]:
    """Correlation sees through a wrong factor or offset; nearness tells such layers apart."""
    correlation = left.unit_patterns() @ right.unit_patterns().T
    cosine = correlation * np.outer(left.spreads, right.spreads)
    cosine += np.outer(left.offsets, right.offsets)
    log_ratio = np.subtract.outer(left.log_norms, right.log_norms).clip(-100, 100)
    nearness = _decibels(1 - cosine / np.cosh(log_ratio))
    worth = nearness.copy()
    if left.patterns.shape[1] >= ENOUGH_ELEMENTS:
        worth += _decibels(1 - correlation**2)
    constant = np.outer(left.spreads, right.spreads) == 0
    worth[constant] *= _CONSTANT_DB / _MOST_DB
    return np.rint((1 + worth) * DECIBEL), np.rint(nearness * DECIBEL)


def _decibels(unexplained: Array) -> Array:
    decibels: Array = -10 * np.log10(unexplained.clip(10 ** (-_MOST_DB / 10), 1))
    return decibels

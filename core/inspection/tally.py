"""Counts, extremes and moments of a sequence of real numbers, gathered a block at a time."""

import copy
import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numkong
import numpy as np

from core.dtypes import Array

type _Real = float | np.longdouble

NON_FINITE = ("nan", "posinf", "neginf")

# Within these magnitudes, float64 holds the squares of a block and their sum.
_SMALLEST, _LARGEST = 1e-130, 1e130
# Below this share of the sum of squares, the variance has lost too many digits to cancellation.
_LEAST_SPREAD = 1e-3
_ZERO = np.longdouble(0)


class Extreme(NamedTuple):
    value: float  # or an int, so that 64-bit integers stay exact
    position: int


class Tally:
    """Extremes and moments are of the finite values. Of equal extremes, the first counts."""

    __slots__ = ("counts", "finite", "firsts", "max", "mean", "min", "squares", "zeros")

    def __init__(self) -> None:
        self.finite = self.zeros = 0
        self.counts: dict[str, int] = {}  # these two by NON_FINITE, for the kinds that occur
        self.firsts: dict[str, int] = {}
        self.min = Extreme(math.inf, 0)
        self.max = Extreme(-math.inf, 0)
        # Extended, since sums and squares leave float64's range. Squares are of deviations.
        self.mean = self.squares = _ZERO

    @property
    def std(self) -> float:
        return float(np.sqrt(self.squares / self.finite))

    def add(self, position: int, /, *sides: Array) -> None:
        (values,) = sides
        # Not NumKong's minmax: its answers differ from one processor to another.
        low_at, high_at = int(values.argmin()), int(values.argmax())
        low, high = values.item(low_at), values.item(high_at)
        if not (math.isfinite(low) and math.isfinite(high)):  # a NaN is either extreme
            places = self._count_non_finite(position, values)
            if not places.size:
                return
            values = values.take(places)
            low_at, high_at = int(values.argmin()), int(values.argmax())
            low, high = values.item(low_at), values.item(high_at)
            low_at, high_at = places.item(low_at), places.item(high_at)
        if low < self.min.value:
            self.min = Extreme(low, position + low_at)
        if high > self.max.value:
            self.max = Extreme(high, position + high_at)
        if low <= 0 <= high:
            self.zeros += int(np.count_nonzero(values == 0))
        self._add_moments(len(values), *_moments(values, low, high))

    def merge(self, other: Self, /) -> None:
        self.zeros += other.zeros
        for kind, count in other.counts.items():
            self._add_kind(kind, count, other.firsts[kind])
        if other.finite:
            self.min = min(self.min, other.min)
            self.max = max(self.max, other.max, key=lambda at: (at.value, -at.position))
            self._add_moments(other.finite, other.mean, other.squares)

    def moved(self, place: Callable[[int], int]) -> Self:
        """The same tally, with `place` applied to each position."""
        moved = copy.copy(self)
        moved.min = Extreme(self.min.value, place(self.min.position))
        moved.max = Extreme(self.max.value, place(self.max.position))
        moved.firsts = {kind: place(position) for kind, position in self.firsts.items()}
        return moved

    def _count_non_finite(self, position: int, values: Array) -> Array:
        """Gives the places of the other values."""
        masks = np.isnan(values), values == np.inf, values == -np.inf
        for kind, mask in zip(NON_FINITE, masks, strict=True):
            if count := int(np.count_nonzero(mask)):
                self._add_kind(kind, count, position + int(mask.argmax()))
        return np.flatnonzero(np.isfinite(values))

    def _add_kind(self, kind: str, count: int, first: int) -> None:
        self.counts[kind] = self.counts.get(kind, 0) + count
        self.firsts[kind] = min(first, self.firsts.get(kind, first))

    def _add_moments(self, count: int, mean: _Real, squares: _Real) -> None:
        """Chan, Golub and LeVeque's rule for merging two sets."""
        before = self.finite
        self.finite += count
        shift = mean - self.mean
        step = shift * (count / self.finite)
        self.mean += step
        self.squares += squares + shift * step * before


def _moments(values: Array, low: float, high: float) -> tuple[_Real, _Real]:
    """The mean of finite values from `low` to `high`, and the sum of their squared deviations."""
    if low == high:
        return float(low), 0.0
    count = len(values)
    in_range = _SMALLEST < max(-low, high) < _LARGEST
    if in_range:
        total, raw_squares = _sums(values)
        squares = raw_squares - total * total / count
        if squares >= _LEAST_SPREAD * raw_squares:
            return total / count, squares
    deviations: Array = values.astype(np.float64 if in_range else np.longdouble)
    centre = deviations.mean()
    deviations -= centre
    rest = deviations.mean()  # what rounding has left of it
    return centre + rest, np.vdot(deviations, deviations) - rest * rest * count


def _sums(values: Array) -> tuple[float, float]:
    """Of the values and of their squares, added up in float64."""
    if np.can_cast(values.dtype, np.float32):
        return numkong.moments(values.astype(np.float32, copy=False))
    wide = values.astype(np.float64, copy=False)
    return float(np.einsum("i->", wide)), float(wide @ wide)

"""How far two sequences of numbers lie apart, gathered a block at a time."""

import math
from typing import NamedTuple, Self

import numpy as np

from core.dtypes import Array, Dtype
from core.inspection.screening import Maxima, screen
from core.inspection.tolerance import Rule
from core.values import Number

_EXACT_INTEGERS = 2**52  # in float64, their differences too
_PIECE_ELEMENTS = 1 << 17  # several arrays of this length are in use at once
_SMALLEST_SUM, _LARGEST_SUM = 1e-250, 1e300  # float64 has lost no squares within these


class Worst(NamedTuple):
    error: float | np.longdouble
    position: int
    value: Number
    expected: Number


class Difference:
    def __init__(self, rule: Rule, maxima: Maxima) -> None:
        """All that will be merged share their `maxima`."""
        self._rule, self._maxima = rule, maxima
        self.count = self.mismatches = 0
        self.max_rel = self.atol_needed = 0.0
        self.worst: Worst | None = None
        # actual², expected², error², actual·expected; extended, as squares leave float64's range
        self._sums = np.zeros(4, np.longdouble)

    @property
    def close(self) -> bool:
        least = self._rule.min_snr
        return not self.mismatches and (least is None or self.snr_db >= least)

    @property
    def cosine(self) -> float | None:
        actual, expected, error, product = self._sums
        if not (actual and expected and error < math.inf):
            return None
        return max(-1.0, min(float(product / np.sqrt(actual * expected)), 1.0))

    @property
    def snr_db(self) -> float:
        _, expected, error, _ = self._sums
        if not error:
            return math.inf
        ratio = expected / error
        return float(10 * np.log10(ratio)) if ratio else -math.inf

    def add(self, position: int, /, *sides: Array) -> None:
        ours, theirs = sides
        self.count += len(ours)
        for start in range(0, len(ours), _PIECE_ELEMENTS):
            piece = slice(start, start + _PIECE_ELEMENTS)
            self._add_piece(position + start, ours[piece], theirs[piece])

    def merge(self, later: Self, /) -> None:
        self.count += later.count
        self.mismatches += later.mismatches
        self.max_rel = max(self.max_rel, later.max_rel)
        self.atol_needed = max(self.atol_needed, later.atol_needed)
        self._sums += later._sums
        if self.worst is None or (later.worst and later.worst.error > self.worst.error):
            self.worst = later.worst

    def _add_piece(self, position: int, ours: Array, theirs: Array) -> None:
        screened = screen(ours, theirs, self._rule, self._maxima)
        if screened is None:
            wide = _Wide.of(ours, theirs)
            self._sums += wide.sums()
            self._add_errors(range(position, position + len(ours)), wide)
            return
        self._sums += screened.sums
        self.mismatches += screened.other_mismatches
        if len(at := screened.decisive):
            self._add_errors(position + at, _Wide.of(ours[at], theirs[at]))

    def _add_errors(self, positions: Array | range, wide: _Wide) -> None:
        at, error = wide.worst_at, wide.errors[wide.worst_at]
        if self.worst is None or error > self.worst.error:
            value, expected = _plain(wide.ours[at]), _plain(wide.theirs[at])
            self.worst = Worst(error, int(positions[at]), value, expected)
        if error > 0:
            self._add_tolerances(_magnitudes(wide.expected), wide.errors)
            maxima = self._maxima
            maxima.error = max(maxima.error, float(error))
            maxima.relative = max(maxima.relative, self.max_rel)
            maxima.excess = max(maxima.excess, self.atol_needed)

    def _add_tolerances(self, magnitudes: Array, errors: Array) -> None:
        """It overwrites `magnitudes`, which are those of the expected values."""
        rtol, atol, _ = self._rule
        relative = errors / magnitudes
        largest = float(np.fmax.reduce(relative))
        self.max_rel = max(self.max_rel, largest)
        if largest < rtol * (1 - 1e-9):  # everything passes with no help from atol
            return
        allowed = np.multiply(magnitudes, rtol, out=magnitudes)
        excess = np.subtract(errors, allowed, out=relative)
        at = excess.argmax()
        needed = float(excess[at])
        if excess[at] <= 0:
            return
        if needed + allowed[at] < errors[at]:  # rounding must not make it fail
            needed = math.nextafter(needed, math.inf)
        self.atol_needed = max(self.atol_needed, needed)
        if needed == math.inf:
            self.mismatches += int(np.count_nonzero((errors > allowed + atol) | np.isinf(errors)))
        elif needed > atol / 2:
            allowed += atol
            self.mismatches += int(np.count_nonzero(errors > allowed))


class _Wide(NamedTuple):
    """Two sides as they are, and in a type that loses nothing, with 0 where one is not finite."""

    ours: Array
    theirs: Array
    actual: Array
    expected: Array
    errors: Array
    worst_at: int

    @classmethod
    def of(cls, ours: Array, theirs: Array, dtype: Dtype | None = None) -> _Wide:
        dtype = _common_dtype(ours, theirs) if dtype is None else dtype
        actual, expected = ours.astype(dtype), theirs.astype(dtype)
        errors = _magnitudes(actual - expected)
        if not errors[at := int(errors.argmax())] < math.inf:
            odd = _settle_non_finite(ours, theirs, errors)
            if dtype != _extended(dtype) and (np.isinf(errors) & ~odd).any():  # an overflow
                return cls.of(ours, theirs, _extended(dtype))
            np.putmask(actual, odd, 0)
            np.putmask(expected, odd, 0)
            at = int(errors.argmax())
        return cls(ours, theirs, actual, expected, errors, at)

    def sums(self) -> list[float]:
        if self.errors[self.worst_at] == math.inf:  # the other sums no longer matter
            return [0, 0, math.inf, 0]
        sides = actual, expected, errors = self.actual, self.expected, self.errors
        pairs = (actual, actual), (expected, expected), (errors, errors), (actual, expected)
        sums = [np.vdot(a, b).real for a, b in pairs]
        squared = zip(sums, sides, strict=False)
        if any(not _SMALLEST_SUM < total < _LARGEST_SUM and side.any() for total, side in squared):
            wide = _extended(actual.dtype)
            sums = [np.vdot(a.astype(wide), b.astype(wide)).real for a, b in pairs]
        return sums


def absolute_errors(ours: Array, theirs: Array) -> Array:
    """|ours - theirs|: 0 where non-finite values agree, and infinite where they do not."""
    errors = _magnitudes(np.subtract(ours, theirs, dtype=_common_dtype(ours, theirs)))
    _settle_non_finite(ours, theirs, errors)
    return errors.astype(np.float64, copy=False)


def _settle_non_finite(ours: Array, theirs: Array, errors: Array) -> Array:
    """Gives where either side is not finite."""
    odd: Array = ~(np.isfinite(ours) & np.isfinite(theirs))
    if odd.any():
        matched = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        np.putmask(errors, odd, np.inf)
        np.putmask(errors, matched, 0)
    return odd


def _common_dtype(actual: Array, expected: Array) -> Dtype:
    """One in which no two different values become equal."""
    dtype = np.result_type(actual, expected, np.float64)
    for side in (actual, expected):
        wide = side.dtype.kind in "iu" and side.itemsize == 8
        if wide and max(-int(side.min()), int(side.max())) > _EXACT_INTEGERS:
            return _extended(dtype)
    return dtype


def _extended(dtype: Dtype) -> Dtype:
    return np.promote_types(dtype, np.longdouble)


def _magnitudes(values: Array) -> Array:
    """Real values are overwritten."""
    magnitudes: Array = np.abs(values, out=None if values.dtype.kind == "c" else values)
    return magnitudes


def _plain(value: np.generic) -> Number:
    number: Number = float(value) if isinstance(value, np.longdouble) else value.item()
    return number

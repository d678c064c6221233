"""Finding, in float32, the few elements that decide a comparison's figures.

The figures are defined in float64, which takes three times as long. float32 gets every error right
to a few units in its last place. So only an element that close to a maximum, or to the tolerance,
needs the exact computation.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, cast

import numkong
import numpy as np

from core.dtypes import Array
from core.inspection.tolerance import Rule

_SLACK = 2.0**-20  # sixteen times what one rounding can lose; the steps below round four times
_TINY = 2.0**-145  # the same for denormal numbers
_FEW_ELEMENTS = 2048  # for so few, the calls cost more than they save


@dataclass(slots=True)
class Maxima:
    """What some element is known to reach. Threads share one: a stale value only costs time."""

    error: float = 0.0
    relative: float = 0.0
    excess: float = 0.0  # of an error over rtol × |expected|


class Screened(NamedTuple):
    decisive: Array  # positions, in rising order
    other_mismatches: int
    sums: tuple[float, float, float, float]  # actual², expected², error², actual·expected


def screen(actual: Array, expected: Array, rule: Rule, so_far: Maxima) -> Screened | None:
    """None if float32 cannot tell."""
    rtol, atol, _ = rule
    if len(actual) <= _FEW_ELEMENTS or not np.can_cast(
        np.result_type(actual, expected), np.float32
    ):
        return None
    if not (rtol == 0 or 1e-30 < rtol < 1e5):
        return None
    actual, expected = (side.astype(np.float32, copy=False) for side in (actual, expected))
    errors = actual - expected
    sums = _sums(actual, expected)
    largest = np.abs(errors, out=errors).max().item()
    if not largest < 1e30:
        return None
    if largest == 0:
        return Screened(np.zeros(0 if so_far.error else 1, np.intp), 0, sums)
    margin = 2 * largest * _SLACK + _TINY
    found = [_near_top(errors, largest, so_far.error, margin)]

    magnitudes = np.abs(expected)
    if so_far.relative < math.inf:
        ratios = errors / magnitudes
        relative = np.fmax.reduce(ratios).item()  # 0 / 0 is no error
        found.append(_near_top(ratios, relative, so_far.relative, min(relative, 1e38) * _SLACK))
        if relative * (1 + _SLACK) < rtol:
            return Screened(_union(found), 0, sums)

    allowed = np.multiply(magnitudes, np.float32(rtol * (1 + _SLACK)), out=magnitudes)
    if largest + margin >= so_far.excess:
        excess = errors - allowed
        found.append(_near_top(excess, excess.max().item(), so_far.excess, margin))
    if largest + margin < atol:
        return Screened(_union(found), 0, sums)

    allowed += np.float32(atol * (1 + _SLACK) + _TINY)
    failing = errors > allowed
    mismatches = int(np.count_nonzero(failing))
    allowed *= np.float32(1 - 2 * _SLACK)
    if atol < 1e-30:
        allowed -= np.float32(2 * _TINY)
    if np.count_nonzero(maybe := errors > allowed) > mismatches:
        found.append(np.flatnonzero(maybe & ~failing & (errors > 0)))
    decisive = _union(found)
    return Screened(decisive, mismatches - int(np.count_nonzero(failing[decisive])), sums)


def _sums(actual: Array, expected: Array) -> tuple[float, float, float, float]:
    """NumKong adds them up in float64, with no wide copy."""
    error = cast(float, numkong.sqeuclidean(actual, expected))
    ours, theirs = numkong.moments(actual)[1], numkong.moments(expected)[1]
    if error <= theirs / 100:  # the law of cosines then loses no digits
        return ours, theirs, error, (ours + theirs - error) / 2
    return ours, theirs, error, cast(float, numkong.dot(actual, expected))


def _near_top(values: Array, top: float, to_beat: float, margin: float) -> Array:
    if top + margin < to_beat:
        return np.zeros(0, np.intp)
    return np.flatnonzero(values >= np.float32(top - margin))


def _union(positions: list[Array]) -> Array:
    found = [some for some in positions if len(some)] or positions[:1]
    return found[0] if len(found) == 1 else np.unique(np.concatenate(found))

"""Finding, in float32, the few elements that decide a comparison's figures.

The figures are defined in float64, which takes three times as long. float32 gets every error right
to a few units in its last place. So only an element that close to a maximum, or to the tolerance,
needs the exact computation.
"""

import math
from typing import NamedTuple

import numpy as np

from core.dtypes import Array
from core.inspection.tolerance import Rule

_SLACK = 2.0**-20  # sixteen times what one rounding can lose; the steps below round four times
_TINY = 2.0**-145  # the same for denormal numbers
_FEW_ELEMENTS = 2048  # for so few, the calls cost more than they save


class Maxima(NamedTuple):
    """What the elements so far have reached."""

    error: float
    relative: float
    excess: float  # of an error over rtol × |expected|


class Screened(NamedTuple):
    decisive: Array  # positions, in rising order
    other_mismatches: int


def screen(actual: Array, expected: Array, rule: Rule, so_far: Maxima) -> Screened | None:
    """None if float32 cannot tell."""
    rtol, atol, _ = rule
    if not (actual.dtype == expected.dtype == np.float32 and len(actual) > _FEW_ELEMENTS):
        return None
    errors, magnitudes, scratch = _aligned_rows(3, len(actual))
    np.abs(np.subtract(actual, expected, out=errors), out=errors)
    largest = errors.max().item()
    if not (largest < 1e30 and (rtol == 0 or 1e-30 < rtol < 1e5)):
        return None
    if largest == 0:
        return Screened(np.zeros(1 if so_far.error < 0 else 0, np.intp), 0)
    margin = 2 * largest * _SLACK + _TINY
    found = [_near_top(errors, largest, so_far.error, margin)]

    np.abs(expected, out=magnitudes)
    relative = np.fmax.reduce(np.divide(errors, magnitudes, out=scratch)).item()  # 0 / 0 is none
    if so_far.relative < math.inf:
        found.append(_near_top(scratch, relative, so_far.relative, min(relative, 1e38) * _SLACK))
    if relative * (1 + _SLACK) < rtol:
        return Screened(_union(found), 0)

    allowed = np.multiply(magnitudes, np.float32(rtol * (1 + _SLACK)), out=magnitudes)
    if largest + margin >= so_far.excess:
        excess = np.subtract(errors, allowed, out=scratch).max().item()
        found.append(_near_top(scratch, excess, so_far.excess, margin))
    if largest + margin < atol:
        return Screened(_union(found), 0)

    allowed += np.float32(atol * (1 + _SLACK) + _TINY)
    failing = errors > allowed
    mismatches = int(np.count_nonzero(failing))
    allowed *= np.float32(1 - 2 * _SLACK)
    if atol < 1e-30:
        allowed -= np.float32(2 * _TINY)
    if np.count_nonzero(maybe := errors > allowed) > mismatches:
        found.append(np.flatnonzero(maybe & ~failing & (errors > 0)))
    decisive = _union(found)
    return Screened(decisive, mismatches - int(np.count_nonzero(failing[decisive])))


def _aligned_rows(count: int, length: int) -> Array:
    """Each starts on a cache line: a vector that is stored across two takes twice as long."""
    stride = -(-length // 16) * 16 + 272
    room = np.empty(count * stride + 16, np.float32)
    start = -room.__array_interface__["data"][0] // 4 % 16
    return room[start : start + count * stride].reshape(count, stride)[:, :length]


def _near_top(values: Array, top: float, to_beat: float, margin: float) -> Array:
    if top + margin < to_beat:
        return np.zeros(0, np.intp)
    return np.flatnonzero(values >= np.float32(top - margin))


def _union(positions: list[Array]) -> Array:
    merged = np.sort(np.concatenate(positions), kind="stable")
    return merged[np.diff(merged, prepend=-1) > 0] if len(merged) > 1 else merged

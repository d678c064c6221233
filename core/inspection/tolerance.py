"""What counts as close, and the defaults that keep a wrong tensor from passing."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from core.cancellation import check_cancelled
from core.errors import InvalidRequest
from core.inspection.part import numbers, runs
from core.reader import Reader

_RTOL = 1e-5
_ATOL = 1e-8


@dataclass(frozen=True, slots=True)
class Tolerance:
    """`np.isclose`'s two, each None for its default; or else a least SNR in dB."""

    rtol: float | None = None
    atol: float | None = None
    min_snr: float | None = None

    def __post_init__(self) -> None:
        given = [value for value in (self.rtol, self.atol) if value is not None]
        if not all(0 <= value < math.inf for value in given):
            raise InvalidRequest("rtol and atol must be finite, and not negative")
        if self.min_snr is not None and not math.isfinite(self.min_snr):
            raise InvalidRequest("min_snr must be a finite number of decibels")
        if self.min_snr is not None and given:
            raise InvalidRequest(
                "min_snr replaces the rule for elements, so a tolerance for them has no effect",
                "give either {min_snr=}, or {rtol=} and {atol=}",
            )

    def rule_for(self, actual: Reader, expected: Reader) -> Rule:
        if _holds_integers(actual) and _holds_integers(expected):
            return Rule(self.rtol or 0.0, self.atol or 0.0, self.min_snr)
        rtol = _RTOL if self.rtol is None else self.rtol
        if self.min_snr is not None:
            return Rule(rtol, math.inf, self.min_snr)
        return Rule(rtol, _default_atol(expected) if self.atol is None else self.atol, None)


class Rule(NamedTuple):
    """An element fails beyond these tolerances, or if it is non-finite and not matched."""

    rtol: float
    atol: float
    min_snr: float | None


def _holds_integers(side: Reader) -> bool:
    return side.info.dtype.kind in "biu" and side.info.quantization is None


def _default_atol(expected: Reader) -> float:
    """A fixed one would let zeros pass for a tensor whose values are all tiny."""
    if expected.info.quantization is not None:
        expected = expected.dequantized()
    largest = 0.0
    for _, block in runs(expected.shape):
        check_cancelled()
        values = numbers(expected, block)
        low, high = float(values.min()), float(values.max())
        if not (math.isfinite(low) and math.isfinite(high)):
            values = values.compress(np.isfinite(values))
            low, high = float(values.min(initial=0)), float(values.max(initial=0))
        largest = max(largest, -low, high)
        if _RTOL * largest >= _ATOL:  # nearly always in the first block
            return _ATOL
    return _RTOL * largest if largest else _ATOL

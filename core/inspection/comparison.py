"""`compare`: np.isclose's rule, with where the worst error lies and what tolerance would pass."""

import math
from typing import Any

import numpy as np

from core.blocks import Block, block_shape
from core.dtypes import Array, Dtype
from core.errors import InvalidRequest
from core.inspection.pairing import common_dtype, paired_numbers
from core.inspection.part import Part, runs
from core.reader import Reader
from core.values import Number, spelled

_BLOCK_ELEMENTS = 1 << 16  # six arrays of float64 are in use at once


def compare(part: Part, expected: Reader, rtol: float, atol: float) -> dict[str, Any]:
    """`expected` has the part's shape. Neither reader dequantizes: that is done here."""
    check_not_empty(part)
    errors = _Errors(rtol, atol)
    with np.errstate(all="ignore"):
        for position, block in runs(expected.shape, _BLOCK_ELEMENTS):
            errors.add(position, *paired_numbers(part.reader, expected, block))
        cosine, snr_db = errors.cosine(), errors.snr_db()
    position, value, wanted = errors.worst
    return {
        "close": errors.mismatches == 0,
        "count": expected.info.count,
        "mismatches": errors.mismatches,
        "max_abs_error": spelled(errors.max_abs),
        "max_rel_error": spelled(errors.max_rel),
        "atol_needed": spelled(errors.atol_needed),
        "cosine": cosine,
        "snr_db": None if math.isnan(snr_db) else spelled(snr_db),
        "worst": {
            "index": part.whole_index(position),
            "value": spelled(value),
            "expected": spelled(wanted),
        },
    }


def check_not_empty(part: Part) -> None:
    if not part.reader.info.count:
        raise InvalidRequest(
            f"the selection of {part.reader.info.name} has shape {part.reader.shape} and so no "
            "elements, which shows nothing; select at least one"
        )


def absolute_errors(actual: Reader, expected: Reader, block: Block) -> Array:
    """|actual - expected|: 0 where non-finite values agree, and infinite where they do not."""
    ours, theirs = paired_numbers(actual, expected, block)
    with np.errstate(all="ignore"):
        errors = np.abs(np.subtract(ours, theirs, dtype=common_dtype(ours, theirs)))
        _settle_non_finite(ours, theirs, errors)
    return np.asarray(errors, np.float64).reshape(block_shape(block))


def _settle_non_finite(ours: Array, theirs: Array, errors: Array) -> Array:
    odd: Array = ~(np.isfinite(ours) & np.isfinite(theirs))
    if odd.any():
        a, b = ours[odd], theirs[odd]
        errors[odd] = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.inf)
    return odd


class _Errors:
    def __init__(self, rtol: float, atol: float) -> None:
        self._rtol, self._atol = rtol, atol
        self.mismatches, self.max_abs, self.max_rel, self.atol_needed = 0, -1.0, 0.0, 0.0
        self.worst: tuple[int, Number, Number] = 0, 0, 0
        # actual², expected², actual·expected, error²; extended, as squares leave float64's range
        self._sums = np.zeros(4, np.longdouble)
        self._scratch: dict[tuple[Dtype, int], list[Array]] = {}

    def add(self, position: int, ours: Array, theirs: Array) -> None:
        dtype = common_dtype(ours, theirs)
        actual, expected, difference, errors, *spare = self._arrays(dtype, len(ours))
        actual[...], expected[...] = ours, theirs
        np.abs(np.subtract(actual, expected, out=difference), out=errors)
        if not np.isfinite(errors[worst := int(errors.argmax())]):
            odd = _settle_non_finite(ours, theirs, errors)
            actual[odd] = expected[odd] = 0
            worst = int(errors.argmax())
        if errors[worst] > self.max_abs:
            self.max_abs = float(errors[worst])
            self.worst = position + worst, _plain(ours[worst]), _plain(theirs[worst])
        self._add_sums(actual, expected, errors)
        if errors[worst] > 0:
            self._add_tolerances(expected, errors, *spare)

    def cosine(self) -> float | None:
        actual, expected, product, error = self._sums
        if not (np.isfinite(error) and actual and expected):
            return None
        return float(np.clip(product / np.sqrt(actual * expected), -1, 1))

    def snr_db(self) -> float:
        _, expected, _, error = self._sums
        return float(10 * np.log10(expected / error)) if error else math.inf

    def _arrays(self, dtype: Dtype, count: int) -> list[Array]:
        """Three of this dtype and three real ones. Fresh ones would cost more than the sums."""
        if (dtype, count) not in self._scratch:
            real = np.finfo(dtype).dtype
            self._scratch[dtype, count] = [
                *np.empty((3, count), dtype),
                *np.empty((3, count), real),
            ]
        return self._scratch[dtype, count]

    def _add_sums(self, actual: Array, expected: Array, errors: Array) -> None:
        pairs = (actual, actual), (expected, expected), (actual, expected), (errors, errors)
        sums = [np.vdot(a, b).real for a, b in pairs]
        if not 1e-250 < sums[0] + sums[1] < 1e300 and (actual.any() or expected.any()):
            wide = np.promote_types(actual.dtype, np.longdouble)
            sums = [np.vdot(a.astype(wide), b.astype(wide)).real for a, b in pairs]
        self._sums += sums

    def _add_tolerances(self, expected: Array, errors: Array, first: Array, second: Array) -> None:
        magnitudes = np.abs(expected, out=first)
        relative = np.divide(errors, magnitudes, out=second)
        self.max_rel = max(self.max_rel, float(np.fmax.reduce(relative)))
        allowed = np.multiply(magnitudes, self._rtol, out=first)
        excess = np.subtract(errors, allowed, out=second)
        needed = float(excess[at := excess.argmax()])
        if needed > 0 and needed + allowed[at] < errors[at]:  # rounding must not make it fail
            needed = math.nextafter(needed, math.inf)
        self.atol_needed = max(self.atol_needed, needed)
        if needed <= 0:
            return
        allowed += self._atol
        mismatched = errors > allowed
        if not math.isfinite(needed):
            mismatched |= errors == np.inf
        self.mismatches += int(np.count_nonzero(mismatched))


def _plain(value: np.generic) -> Number:
    number: Number = float(value) if isinstance(value, np.longdouble) else value.item()
    return number

"""`compare`: the verdict, where the worst error lies, and what tolerance would pass."""

from collections.abc import Callable, Iterator
from typing import Any, NotRequired, TypedDict

from core.errors import InvalidRequest
from core.inspection.difference import Difference
from core.inspection.pairing import real_values
from core.inspection.part import Index, Part
from core.inspection.scan import scan
from core.inspection.screening import Maxima
from core.inspection.tolerance import Rule, Tolerance
from core.limits import Limits
from core.reader import Reader
from core.values import Spelled, SpelledReal, spelled, spelled_real


class WorstElement(TypedDict):
    index: Index
    value: Spelled
    expected: Spelled


class Comparison(TypedDict):
    close: bool
    count: int
    mismatches: int
    max_abs_error: SpelledReal
    max_rel_error: SpelledReal
    atol_needed: SpelledReal
    cosine: float | None
    snr_db: SpelledReal
    worst: WorstElement | None  # None only for no elements
    by: NotRequired[list[Any]]  # the comparison at each position, as `pack` gave it


def compare(
    part: Part,
    expected: Reader,
    tolerance: Tolerance,
    limits: Limits,
    by: str | None = None,
    pack: Callable[[Any], object] = dict,
) -> Comparison:
    """`expected` has the part's shape. Neither reader dequantizes: that is done here.

    `by` and `pack` are as for `summarize`. Each position is held to the rule of the whole.
    """
    axis = None if by is None else part.axis(by)
    part.admit_channels(axis, limits)
    rule = tolerance.rule_for(part.reader, expected)
    (whole,) = _comparisons(part, expected, rule, None)
    if axis is not None:
        whole["by"] = [pack(channel) for channel in _comparisons(part, expected, rule, axis)]
    return whole


def check_not_empty(part: Part) -> None:
    if not part.reader.info.count:
        raise InvalidRequest(
            f"the selection of {part.reader.info.name} has shape {part.reader.shape} and so no "
            "elements, which shows nothing; select at least one"
        )


def _comparisons(
    part: Part, expected: Reader, rule: Rule, axis: int | None
) -> Iterator[Comparison]:
    read = real_values(part.reader, expected)
    maxima = [Maxima() for _ in range(1 if axis is None else expected.shape[axis])]
    differences = scan([part.reader, expected], axis, read, lambda at: Difference(rule, maxima[at]))
    for channel, found in enumerate(differences):
        worst = found.worst
        yield {
            "close": found.close,
            "count": found.count,
            "mismatches": found.mismatches,
            "max_abs_error": spelled_real(float(worst.error)) if worst else 0.0,
            "max_rel_error": spelled_real(found.max_rel),
            "atol_needed": spelled_real(found.atol_needed),
            "cosine": found.cosine,
            "snr_db": spelled_real(found.snr_db),
            "worst": None
            if worst is None
            else {
                "index": part.locator(axis, channel)(worst.position),
                "value": spelled(worst.value),
                "expected": spelled(worst.expected),
            },
        }

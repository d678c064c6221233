"""`summarize`: counts, extremes, mean and spread, as NumPy gives them in float64."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NotRequired, Self, TypedDict

import numpy as np

from core.cancellation import check_cancelled
from core.dtypes import Array
from core.inspection.histogram import BinCounts, Bins
from core.inspection.part import Index, Part, numbers
from core.inspection.scan import scan
from core.inspection.tally import Tally
from core.limits import Limits, check_limit
from core.memory import reserve_memory
from core.tensor import Shape

_BYTES_AN_EXTRA = 64  # a bin or a top value, with its text


class Histogram(TypedDict):
    edges: Array
    counts: Array


class Ranked(TypedDict):
    index: Index
    value: float


class Statistics(TypedDict):
    """Extremes and moments are of the finite values. Indexes are into the whole tensor."""

    count: int
    nan: int
    posinf: int
    neginf: int
    zeros: int
    min: float | None
    max: float | None
    mean: float | None
    std: float | None
    argmin: Index | None
    argmax: Index | None
    first_nonfinite: Index | None
    first_nan: Index | None
    first_posinf: Index | None
    first_neginf: Index | None
    histogram: NotRequired[Histogram]
    top: NotRequired[list[Ranked]]
    by: NotRequired[list[Any]]  # the statistics of each position, as `pack` gave them


def summarize(
    part: Part,
    limits: Limits,
    bins: int | None = None,
    top: int | None = None,
    by: str | None = None,
    pack: Callable[[Any], object] = dict,
) -> Statistics:
    """`by` is an axis letter, or the number of an axis of the whole tensor.

    `pack` makes each entry of `by` smaller, where there may be tens of thousands.
    """
    axis = None if by is None else part.axis(by)
    channels = part.admit_channels(axis, limits)
    check_extras(channels, bins, top, limits)
    reserve_memory(channels * ((bins or 0) + (top or 0)) * _BYTES_AN_EXTRA)
    tallies = list(scan([part.reader], axis, numbers, lambda _: Tally()))
    whole = tallies if axis is None else [_merged(tallies, part.reader.shape, axis)]
    (summary,) = _statistics(part, None, whole, bins, top)
    if axis is not None:
        summary["by"] = [pack(one) for one in _statistics(part, axis, tallies, bins, top)]
    return summary


def check_extras(summaries: int, bins: int | None, top: int | None, limits: Limits) -> None:
    check_limit(bins or 0, limits.entries, "bins", "ask for fewer, or raise {max_entries}")
    check_limit((top or 0) * max(summaries, 1), limits.entries, "top entries", "ask for fewer")
    check_limit((bins or 0) * summaries, limits.json_values, "bins in all", "ask for fewer")


def _merged(channels: list[Tally], shape: Shape, axis: int) -> Tally:
    """The tally of everything, with no second walk."""
    inner = math.prod(shape[axis + 1 :]) or 1

    def place(channel: int, position: int) -> int:
        outer, within = divmod(position, inner)
        return (outer * len(channels) + channel) * inner + within

    whole = Tally()
    for channel, tally in enumerate(channels):
        whole.merge(tally.moved(partial(place, channel)))
    return whole


def _statistics(
    part: Part, axis: int | None, tallies: list[Tally], bins: int | None, top: int | None
) -> Iterator[Statistics]:
    readers = [part.reader]
    histograms = largest = None
    if bins is not None:
        histograms = scan(
            readers, axis, numbers, lambda at: _empty_histogram(tallies[at], bins), bins
        )
    if top is not None:
        largest = scan(readers, axis, numbers, lambda _: _Largest(top), top)
    for channel, tally in enumerate(tallies):
        check_cancelled()
        locate = part.locator(axis, channel)
        found = _figures(tally, locate)
        if histograms is not None:
            counted = next(histograms)
            found["histogram"] = {"edges": counted.edges, "counts": counted.counts}
        if largest is not None:
            found["top"] = next(largest).ranked(locate)
        yield found


def _figures(tally: Tally, locate: Callable[[int], Index]) -> Statistics:
    finite, counts = tally.finite, tally.counts
    firsts = {kind: locate(position) for kind, position in tally.firsts.items()}
    return {
        "count": finite + sum(counts.values()),
        "nan": counts.get("nan", 0),
        "posinf": counts.get("posinf", 0),
        "neginf": counts.get("neginf", 0),
        "zeros": tally.zeros,
        "min": tally.min.value if finite else None,
        "max": tally.max.value if finite else None,
        "mean": float(tally.mean) if finite else None,
        "std": tally.std if finite else None,
        "argmin": locate(tally.min.position) if finite else None,
        "argmax": locate(tally.max.position) if finite else None,
        "first_nonfinite": locate(min(tally.firsts.values())) if firsts else None,
        "first_nan": firsts.get("nan"),
        "first_posinf": firsts.get("posinf"),
        "first_neginf": firsts.get("neginf"),
    }


def _empty_histogram(tally: Tally, bins: int) -> BinCounts:
    low, high = (tally.min.value, tally.max.value) if tally.finite else (0, 1)
    return BinCounts(Bins(bins, float(low), float(high)), all_finite=not tally.counts)


class _Largest:
    """The largest finite values; of equal ones, the first."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._values: Array = np.zeros(0)
        self._positions: Array = np.zeros(0, np.int64)

    def add(self, position: int, /, *sides: Array) -> None:
        (values,) = sides
        candidates = np.isfinite(values)
        if len(self._values) == self._count:
            candidates &= values > self._values[-1]
        found = np.flatnonzero(candidates)
        values = values.take(found)
        if len(found) > self._count:
            least = np.partition(values, -self._count)[-self._count]
            ties = np.flatnonzero(values == least)[: self._count]
            kept = np.concatenate([np.flatnonzero(values > least), ties])
            values, found = values[kept], found[kept]
        self._keep_largest(values, position + found)

    def merge(self, later: Self, /) -> None:
        self._keep_largest(later._values, later._positions)

    def ranked(self, locate: Callable[[int], Index]) -> list[Ranked]:
        pairs = zip(self._positions.tolist(), self._values.tolist(), strict=True)
        return [{"index": locate(position), "value": value} for position, value in pairs]

    def _keep_largest(self, values: Array, positions: Array) -> None:
        if len(values):
            values = np.concatenate([self._values.astype(values.dtype), values])
            positions = np.concatenate([self._positions, positions])
            order = np.lexsort((-positions, values))[: -self._count - 1 : -1]
            self._values, self._positions = values[order], positions[order]

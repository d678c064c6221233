"""`summarize`: counts, extremes, mean and spread, as NumPy gives them in float64."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from core.dtypes import Array
from core.inspection.part import Part, numbers, runs
from core.inspection.tally import NON_FINITE, NOWHERE, Tally
from core.limits import Limits, check_limit
from core.reader import Reader
from core.values import spelled

_TALLY_ELEMENTS = 1 << 19  # with fewer, the bookkeeping of each block shows
_MOST_ROWS_AT_ONCE = 128


def summarize(
    part: Part,
    limits: Limits,
    bins: int | None = None,
    top: int | None = None,
    by: str | None = None,
    pack: Callable[[dict[str, Any]], object] = dict,
) -> dict[str, Any]:
    """`by` is an axis letter, or the number of an axis of the whole tensor.

    `pack` makes each entry of `by` smaller, where there may be tens of thousands.
    """
    axis = None if by is None else part.axis(by)
    channels = 1 if axis is None else part.reader.shape[axis]
    check_limit(channels, limits.entries, "entries of by", "select fewer, or raise {max_entries}")
    check_limit(bins or 0, limits.entries, "bins", "ask for fewer, or raise {max_entries}")
    check_limit((top or 0) * max(channels, 1), limits.entries, "top entries", "ask for fewer")
    check_limit((bins or 0) * channels, limits.json_values, "bins in all", "ask for fewer")

    def figures(of: Part, tallied: Tally, row: int) -> dict[str, Any]:
        found = _figures(tallied, row, of.whole_index)
        if bins is not None:
            found["histogram"] = _histogram(of.reader, bins, found["min"], found["max"])
        if top is not None:
            found["top"] = _top(of, top)
        return found

    with np.errstate(over="ignore", invalid="ignore"):
        summary = figures(part, tally(part.reader), 0)
        if axis is not None:
            rows = tally(part.reader, axis)
            parts = (_channel(part, axis, row, bool(bins or top)) for row in range(channels))
            summary["by"] = [pack(figures(one, rows, row)) for row, one in enumerate(parts)]
    return summary


def tally(reader: Reader, axis: int | None = None) -> Tally:
    """One row for each position along `axis`, or one for everything."""
    others = [other for other in range(len(reader.shape)) if other != axis]
    reader = reader.over(reader.info.with_axes([axis, *others]))
    channels, *rest = reader.shape
    result = Tally(channels, min(_TALLY_ELEMENTS, reader.info.count))
    at_once = max(1, _TALLY_ELEMENTS // max(math.prod(rest), 1))
    if 0 < abs(reader.info.strides_bytes[0]) < 64:  # neighbouring channels share cache lines
        at_once = max(at_once, min(channels, _MOST_ROWS_AT_ONCE))
    for start in range(0, channels, at_once):
        rows = slice(start, stop := min(start + at_once, channels))
        for position, block in runs(tuple(rest), _TALLY_ELEMENTS // at_once):
            result.add(rows, position, numbers(reader, (rows, *block)).reshape(stop - start, -1))
    return result


def _channel(part: Part, axis: int, row: int, with_reader: bool) -> Part:
    picks, reader = list(part.picks), part.reader
    at, span = [(at, pick) for at, pick in enumerate(picks) if isinstance(pick, range)][axis]
    picks[at] = span[row]
    if with_reader:
        within = [row if at == axis else range(length) for at, length in enumerate(reader.shape)]
        reader = reader.over(reader.info.select(within))
    return Part(reader, picks)


def _figures(rows: Tally, row: int, locate: Callable[[int], list[int]]) -> dict[str, Any]:
    def place(position: int) -> list[int] | None:
        return None if position == NOWHERE else locate(position)

    finite = rows.finite.item(row)
    counts = {kind: rows.counts[kind].item(row) for kind in NON_FINITE}
    firsts = {f"first_{kind}": rows.firsts[kind].item(row) for kind in NON_FINITE}
    return {
        "count": finite + sum(counts.values()),
        **counts,
        "zeros": rows.zeros.item(row),
        "min": rows.min.item(row) if finite else None,
        "max": rows.max.item(row) if finite else None,
        "mean": spelled(rows.mean.item(row)) if finite else None,
        "std": spelled(math.sqrt(rows.squares.item(row) / finite)) if finite else None,
        "argmin": place(rows.argmin.item(row)),
        "argmax": place(rows.argmax.item(row)),
        "first_nonfinite": place(min(firsts.values())),
        **{key: place(position) for key, position in firsts.items()},
    }


def _histogram(
    reader: Reader, bins: int, low: float | None, high: float | None
) -> dict[str, Array]:
    """np.histogram of the finite values. Sorting a block is faster than binning it."""
    low, high = (0.0, 1.0) if low is None or high is None else (float(low), float(high))
    if low == high:
        low, high = low - 0.5, high + 0.5
    scale = 2 if math.isinf(high - low) else 1
    edges = np.linspace(low / scale, high / scale, bins + 1) * scale
    ends = np.append(edges[:-1], np.nextafter(high, np.inf))  # the last bin includes its end
    below = np.zeros(bins + 1, np.int64)
    for _, block in runs(reader.shape):
        values = numbers(reader, block)
        below += np.sort(values.astype(np.promote_types(values.dtype, np.float32))).searchsorted(
            ends
        )
    return {"edges": edges, "counts": np.diff(below)}


def _top(part: Part, count: int) -> list[dict[str, Any]]:
    """The largest finite values; of equal ones, the first."""
    best: Array = np.zeros(0)
    places = np.zeros(0, np.int64)
    for position, block in runs(part.reader.shape):
        values = numbers(part.reader, block)
        found = np.flatnonzero(values > best[-1] if len(best) == count else values == values)
        found = found[np.isfinite(values[found])]
        if len(found) > count:
            candidates = values[found]
            found = found[candidates >= np.partition(candidates, -count)[-count]]
        if len(found):
            best = np.concatenate([best.astype(values.dtype), values[found]])
            places = np.concatenate([places, position + found])
            order = np.lexsort((-places, best))[: -count - 1 : -1]
            best, places = best[order], places[order]
    pairs = zip(places.tolist(), best.tolist(), strict=True)
    return [{"index": part.whole_index(place), "value": value} for place, value in pairs]

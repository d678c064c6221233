"""Statistics of a tensor and of a run: a line each, with whatever is wrong at its end."""

import math
import sys
from collections.abc import Sequence
from typing import Any

from tensorside_client.errors import from_fields
from tensorside_client.hints import Wording, in_python
from tensorside_client.results.descriptors import Descriptor
from tensorside_client.results.records import Position, Record
from tensorside_client.results.text import (
    Printable,
    Report,
    brief,
    counted,
    labelled,
    shape_text,
    share,
)

_HEADINGS = ["NAME", "DTYPE", "SHAPE", "MIN", "MAX", "MEAN", "STD", "ZEROS", "HISTOGRAM", ""]
_NON_FINITE = {"nan": "NaN", "posinf": "+inf", "neginf": "-inf"}


class Statistics(Printable, Record):
    """Extremes and moments are over the finite values. Positions are in the whole tensor."""

    count: int
    nan: int
    posinf: int
    neginf: int
    zeros: int
    min: float | None
    max: float | None
    mean: float | None
    std: float | None
    argmin: Position | None
    argmax: Position | None
    first_nonfinite: Position | None
    histogram: Record  # with bins=: edges, counts
    top: list[Record]  # with top=: index, value
    by: list[Record]  # with by=: the same figures
    version: int

    def __init__(self, fields: dict[str, Any], heading: dict[str, Any], by: str = "") -> None:
        """`heading` and `by`, which labels the lines of an axis, are only for printing."""
        super().__init__(fields)
        self._heading, self._by = heading, by

    def report(self) -> Report:
        return statistics_report([Record(self._heading | self)], by=self._by)


class RunStatistics(Printable, Record):
    """One that could not be read has an `error` in place of its figures."""

    tensors: list[Record]  # in the run's order: name, dtype, shape, layout, and the statistics
    first_nonfinite: str | None

    def report(self) -> Report:
        table = statistics_report(self.tensors)
        marked = [at for at, each in enumerate(self.tensors) if is_suspect(each)][:1]
        return table._replace(after=[finiteness(self.tensors)], marked=marked)


def heading_of(tensor: Descriptor, dequantize: bool) -> dict[str, Any]:
    """The fields that stand before its figures in the statistics of a run."""
    heading: dict[str, Any] = {
        "name": tensor["name"],
        "dtype": tensor["dtype"],
        "shape": tensor["shape"],
        "layout": tensor["layout"],
    }
    if tensor["quantization"] is not None:
        heading["dequantized"] = dequantize
    return heading


def by_label(axis: str | int | None, has_selection: bool) -> str:
    """A slice of the axis leaves its lines numbered from 0, not as in the tensor."""
    label = f"index[{axis}]" if str(axis).lstrip("-").isdecimal() else axis
    return f"{label} #" if has_selection else f"{label}="


def non_finite_count(figures: Record) -> int:
    return sum(figures.get(key, 0) for key in _NON_FINITE)


def is_suspect(tensor: Record) -> bool:
    return "error" in tensor or non_finite_count(tensor) > 0


def finiteness(tensors: Sequence[Record]) -> str:
    """What could not be read is not called finite."""
    total, findings = counted(len(tensors), "tensor"), []
    if broken := [tensor.name for tensor in tensors if non_finite_count(tensor)]:
        findings.append(f"non-finite: {len(broken):,} of {total}, first {broken[0]}")
    if unread := [tensor.name for tensor in tensors if "error" in tensor]:
        findings.append(f"not read: {len(unread):,} of {total}, first {unread[0]}")
    return "; ".join(findings) or f"all finite: {total}"


def statistics_report(
    tensors: Sequence[Record],
    *,
    by: str = "",
    part: str = "",
    wording: Wording = in_python,
) -> Report:
    """`by` goes before the position on each line of an axis, and `part` after each shape."""
    rows = []
    for tensor in tensors:
        start = [tensor.name, _dtype(tensor), shape_text(tensor.shape) + (part and f" [{part}]")]
        if "error" in tensor:
            error = from_fields(tensor.error)
            is_unwritten = error.code == "not_loaded"
            rows.append([*start, "not loaded" if is_unwritten else error.explained(wording)])
            continue
        rows.append(start + _cells(tensor, tensor))
        for at, figures in enumerate(tensor.get("by") or ()):
            position = figures.get("position", at)
            rows.append([f"  {by}{position}", "", "", *_cells(tensor, figures)])
        for rank, entry in enumerate(tensor.get("top") or (), 1):
            where = labelled(entry["index"], tensor.layout)
            rows.append([f"  top {rank}", f"{entry.value!r} at {where}"])
    return Report(rows, "<<<>>>>><<", _HEADINGS)


def _dtype(tensor: Record) -> str:
    """A quantized tensor's figures may be of its integers, or of its real values."""
    if "dequantized" not in tensor:
        return str(tensor.dtype)
    return f"{tensor.dtype} as {'real' if tensor.dequantized else 'stored'}"


def _cells(tensor: Record, figures: Record) -> list[str]:
    moments = [brief(figures[key]) for key in ("min", "max", "mean", "std")]
    counts = (figures.get("histogram") or {}).get("counts", [])
    zeros = share(figures.zeros, figures["count"])
    return [*moments, zeros, _sparkline(counts), _remarks(tensor, figures)]


def _remarks(tensor: Record, figures: Record) -> str:
    odd = [f"{figures[key]:,} {word}" for key, word in _NON_FINITE.items() if figures[key]]
    if odd:
        return f"{', '.join(odd)}! first at {labelled(figures.first_nonfinite, tensor.layout)}"
    if figures["count"] < 2:
        return "" if figures["count"] else "empty"
    if figures.zeros == figures["count"]:
        return "all zero"
    is_constant = figures.min == figures.max and "complex" not in tensor.dtype
    return "constant" if is_constant else ""


def _sparkline(counts: list[int]) -> str:
    """Only an empty bin is blank, so that one outlier shows."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    bars = " ▁▂▃▄▅▆▇█" if encoding.lower().startswith("utf") else " .:-=+*#@"
    most = max(counts, default=0) or 1
    return "".join(bars[math.ceil(count * (len(bars) - 1) / most)] for count in counts)

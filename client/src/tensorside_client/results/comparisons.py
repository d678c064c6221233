"""Comparisons of two tensors and of two runs. Each is true only if it is close."""

from collections.abc import Sequence
from typing import Any

from tensorside_client.errors import from_fields
from tensorside_client.hints import Wording, in_python
from tensorside_client.results.records import Record
from tensorside_client.results.text import Printable, Report, brief, counted, labelled, share

_NAMES_SHOWN = 3
_POSITIONS_SHOWN = 8


class Comparison(Printable, Record):
    """True only if it is `close`, so that `assert tensor.compare(expected)` can fail."""

    close: bool
    count: int
    mismatches: int
    max_abs_error: float
    max_rel_error: float
    atol_needed: float
    cosine: float | None
    snr_db: float | None
    worst: Record  # index, value, expected
    by: list[Record]  # with by=: the same figures
    version: int

    def __init__(
        self,
        fields: dict[str, Any],
        layout: str | None = None,
        min_snr: float | None = None,
        by: str = "",
    ) -> None:
        """All but `fields` is only for printing."""
        super().__init__(fields)
        self._layout, self._min_snr, self._by = layout, min_snr, by

    def __bool__(self) -> bool:
        return self.close

    def report(self) -> Report:
        if not self.max_abs_error:
            return Report(before=[self._verdict()])
        worst = self.worst
        where = labelled(worst["index"], self._layout)
        rows = [
            ["worst", f"{worst.value!r} for {worst.expected!r}, at {where}"],
            ["max abs error", brief(self.max_abs_error)],
            ["max rel error", brief(self.max_rel_error)],
            ["atol needed", repr(self.atol_needed)],
            ["cosine", _cosine(self)],
            ["SNR", f"{brief(self.snr_db)} dB"],
        ]
        if failing := [f"{self._by}{at}" for at, x in enumerate(self.get("by", ())) if not x.close]:
            some = _some_of(failing, _POSITIONS_SHOWN)
            rows.append(["differs at", f"{some} ({len(failing):,} of {len(self.by):,})"])
        return Report(rows, before=[self._verdict()])

    def by_report(self) -> Report:
        """A line for each position of `by`."""
        columns = _columns(self.by, self._min_snr)
        rows = [
            [_mark(figures), f"{self._by}{at}", *_cells(figures, self._layout, columns)]
            for at, figures in enumerate(self.by)
        ]
        return Report(rows, "<<" + _align(columns), ["", "", *columns])

    def _verdict(self) -> str:
        elements = counted(self["count"], "element")
        if self.close:
            return f"close: {elements}"
        if self._min_snr is not None and self.snr_db is not None and self.snr_db < self._min_snr:
            return f"different: an SNR of {brief(self.snr_db)} dB, below {self._min_snr:g} dB"
        part = share(self.mismatches, self["count"])
        return f"different: {self.mismatches:,} of {elements} ({part}) beyond the tolerance"


class RunComparison(Printable, Record):
    """It prints as a table, with the verdict on its last line. Names are whole."""

    close: bool
    pairs: list[Record]  # name, with, and a comparison's figures or else an error
    first: str | None  # the first pair that is not close
    largest_drop: str | None  # the pair whose SNR falls most from the pair before
    only: list[str]
    only_with: list[str]
    suspects: list[Record]  # unpaired tensors that make match="values" fail: name, reason

    def __init__(
        self, fields: dict[str, Any], prefix: str, other: str, match: str, min_snr: float | None
    ) -> None:
        """All but `fields` is only for printing."""
        super().__init__(fields)
        self._prefix, self._other, self._match, self._min_snr = prefix, other, match, min_snr

    def __bool__(self) -> bool:
        return self.close

    def report(self, wording: Wording = in_python, sides: Sequence[str] = ()) -> Report:
        """`sides` are words for the two runs, in place of their prefixes."""
        names = [self._short_names(pair) for pair in self.pairs]
        shown = 1 if all(ours == theirs for ours, theirs in names) else 2
        columns = _columns(self.pairs, self._min_snr)
        rows = [
            [_mark(pair), *both[:shown], *self._findings(pair, columns, wording)]
            for pair, both in zip(self.pairs, names, strict=True)
        ]
        notable = (self.first, self.largest_drop)
        return Report(
            rows,
            align="<" * (1 + shown) + _align(columns) + "<",
            headings=["", *["LAYER", "WITH"][:shown], *columns, ""],
            after=[*self._unpaired(*sides or (self._prefix, self._other)), self._verdict(wording)],
            marked=[at for at, pair in enumerate(self.pairs) if pair.name in notable],
        )

    def _short_names(self, pair: Record) -> tuple[str, str]:
        return pair.name.removeprefix(self._prefix), pair["with"].removeprefix(self._other)

    def _findings(self, pair: Record, columns: list[str], wording: Wording) -> list[str]:
        notes = ["first to diverge"] if pair.name == self.first else []
        if pair.name == self.largest_drop:
            notes.append("largest drop")
        note = f"<-- {', '.join(notes)}" if notes else ""
        if "error" in pair:
            return [f"{from_fields(pair.error).explained(wording)}  {note}"]
        if not pair["count"]:
            return ["empty"]
        return [*_cells(pair, pair.get("layout"), columns), note]

    def _unpaired(self, ours: str, theirs: str) -> list[str]:
        lines = []
        for side, prefix, names in (
            (ours, self._prefix, self.only),
            (theirs, self._other, self.only_with),
        ):
            some = _some_of([name.removeprefix(prefix) for name in names], _NAMES_SHOWN)
            if len(names) > _NAMES_SHOWN:
                some = f"{counted(len(names), 'tensor')} ({some})"
            if names:
                lines.append(f"only under {side}: {some}")
        return lines

    def _verdict(self, wording: Wording) -> str:
        total = counted(len(self.pairs), "layer")
        if self.close:
            return f"close: {total}"
        if failing := [pair for pair in self.pairs if not pair.close]:
            ours, theirs = self._short_names(failing[0])
            first = ours if ours == theirs else f"{ours} ({theirs})"
            return f"different: {len(failing):,} of {total}, first {first}"
        if suspects := self.get("suspects"):
            more = f" (and {len(suspects) - 1:,} more)" if len(suspects) > 1 else ""
            return f"different: {suspects[0].name} has no pair, and {suspects[0].reason}{more}"
        if not any(pair["count"] for pair in self.pairs):
            by_values = f"; pair layers of other names with {wording('match', 'values')}"
            return f"different: nothing to compare{by_values if self._match == 'names' else ''}"
        return f"different: in names alone; {wording('common', None)} passes {total}"


def _mark(figures: Record) -> str:
    return "ok" if figures.close else "DIFF"


def _columns(lines: Sequence[Record], min_snr: float | None) -> list[str]:
    """An SNR is no rule for elements, so under it the share that differs is mostly 0."""
    counts_elements = min_snr is None or any(line.get("mismatches") for line in lines)
    columns = ["MAX ERROR", "COSINE", "SNR dB", "WORST AT"]
    return ["FAILED", *columns] if counts_elements else columns


def _align(columns: list[str]) -> str:
    return ">" * (len(columns) - 1) + "<"


def _cells(figures: Record, layout: str | None, columns: list[str]) -> list[str]:
    cells = {
        "FAILED": share(figures.mismatches, figures["count"]),
        "MAX ERROR": brief(figures.max_abs_error),
        "COSINE": _cosine(figures),
        "SNR dB": brief(figures.snr_db),
        "WORST AT": labelled(figures.worst["index"], layout) if figures.max_abs_error else "",
    }
    return [cells[column] for column in columns]


def _cosine(figures: Record) -> str:
    return "-" if figures.cosine is None else f"{figures.cosine:.6f}"


def _some_of(names: Sequence[str], most: int) -> str:
    return ", ".join([*names[:most], "..."] if len(names) > most else names)

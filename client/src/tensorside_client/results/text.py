"""Numbers, names and tables for people, in a terminal or a notebook. Users' text stays text."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple
from unicodedata import combining, east_asian_width

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")
_BRIEF_ROWS = 20


class Report(NamedTuple):
    """A table between some lines. A row that is short of cells runs on in its last one."""

    rows: Sequence[Sequence[str]] = ()
    align: str = "<<"  # < or > for each column
    headings: Sequence[str] = ()
    before: Sequence[str] = ()
    after: Sequence[str] = ()
    marked: Sequence[int] = ()  # the rows that matter most

    def text(self) -> str:
        rows = [self.headings, *self.rows] if self.headings and self.rows else self.rows
        table = table_lines(rows, self.align)
        return "\n".join([*map(printable, self.before), *table, *map(printable, self.after)])

    def shortened(self) -> "Report":
        """A long table keeps its ends, and the marked rows with their neighbours."""
        count = len(self.rows)
        if count <= _BRIEF_ROWS:
            return self
        kept = {near for row in (1, count - 2, *self.marked) for near in (row - 1, row, row + 1)}
        rows: list[Sequence[str]] = []
        following = 0
        for row in sorted(kept & set(range(count))):
            if row > following:
                rows.append([f"... {row - following:,} more"])
            rows.append(self.rows[row])
            following = row + 1
        return self._replace(rows=rows, marked=())

    def html(self) -> str:
        """The lines come first, since a long table scrolls."""
        lines = "".join(f"<div>{_escaped(line)}</div>" for line in [*self.before, *self.after])
        rows = [self._html_row(self.headings, "th")] if self.headings and self.rows else []
        for at, row in enumerate(self.rows):
            rows.append(self._html_row(row, "th" if at in self.marked else "td"))
        table = f"<table>{''.join(rows)}</table>"
        return f'{lines}<div style="max-height:30em;overflow:auto">{table}</div>'

    def _html_row(self, row: Sequence[str], tag: str) -> str:
        cells = []
        for column, cell in enumerate(row):
            span = len(self.align) - column if column == len(row) - 1 else 1
            side = "right" if self.align[column] == ">" and span == 1 else "left"
            style = f"text-align:{side};white-space:pre"
            cells.append(f'<{tag} colspan="{span}" style="{style}">{_escaped(cell)}</{tag}>')
        return f"<tr>{''.join(cells)}</tr>"


class Printable:
    """`print` gives all of a result's report, a prompt a short form, and a notebook a table."""

    def report(self) -> Report:
        raise NotImplementedError

    def __str__(self) -> str:
        return self.report().text()

    def __repr__(self) -> str:
        return self.report().shortened().text()

    def _repr_html_(self) -> str:
        return self.report().html()


def table_lines(rows: Iterable[Sequence[str]], align: str) -> list[str]:
    table = [[printable(cell) for cell in row] for row in rows]
    widths = [0] * len(align)
    for row in table:
        for column, cell in enumerate(row if len(row) == len(align) else row[:-1]):
            widths[column] = max(widths[column], _width(cell))
    lines = []
    for row in table:
        cells = []
        for cell, width, side in zip(row, widths, align, strict=False):
            gap = " " * (width - _width(cell))
            cells.append(cell + gap if side == "<" else gap + cell)
        lines.append("  ".join(cells).rstrip())
    return lines


def labelled(numbers: Sequence[int], layout: str | None) -> str:
    """A position or a shape with the axes' names, if they have any: (n=0, h=3, w=4, c=5)."""
    if not layout or len(layout) != len(numbers):
        return str(tuple(numbers))
    return f"({', '.join(map('{}={}'.format, layout.lower(), numbers))})"


def printable(text: str) -> str:
    """With escapes in place of whatever a terminal would act on."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def brief(value: complex | None) -> str:
    """Four digits of a float; all of an integer."""
    if value is None:
        return "-"
    return str(int(value)) if isinstance(value, int) else f"{value:.4g}"


def share(part: int, whole: int) -> str:
    """A percentage that is 0 or 100 only if it is exactly that."""
    if part in (0, whole):
        return "100%" if part else "0%"
    percent = 100 * part / whole
    return "<0.1%" if percent < 0.1 else ">99.9%" if percent > 99.9 else f"{percent:.1f}%"


def byte_size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    return f"{count / 1024**power:.1f} {_UNITS[power]}" if power else f"{count} B"


def shape_text(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape)) or "scalar"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if combining(c) else 2 if east_asian_width(c) in "WF" else 1 for c in text)


def _escaped(text: str) -> str:
    """Jupyter would also set whatever stands between two dollars as a formula."""
    from html import escape

    return escape(printable(text)).replace("$", "<span>$</span>")

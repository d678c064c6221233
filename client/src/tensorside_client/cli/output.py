"""Tables and numbers for people, and JSON for scripts. Other people's text stays text."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO
from unicodedata import combining, east_asian_width

from tensorside_client.results import spelled

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")


def printable(text: str) -> str:
    """With escapes in place of whatever a terminal would act on."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def show(line: str) -> None:
    print(printable(line))


def note(line: str) -> None:
    """For the person at the terminal, and not for a pipe."""
    print(printable(line), file=sys.stderr)


def show_json(content: Any, file: TextIO | None = None) -> None:
    print(json.dumps(spelled(content), allow_nan=False), file=file)


def show_table(rows: Iterable[Sequence[str]], align: str) -> None:
    """`align` has < or > for each column. A row that is short of cells runs on in its last one."""
    table = [[printable(cell) for cell in row] for row in rows]
    widths = [0] * len(align)
    for row in table:
        for column, cell in enumerate(row if len(row) == len(align) else row[:-1]):
            widths[column] = max(widths[column], _width(cell))
    for row in table:
        cells = []
        for cell, width, side in zip(row, widths, align, strict=False):
            gap = " " * (width - _width(cell))
            cells.append(cell + gap if side == "<" else gap + cell)
        print("  ".join(cells).rstrip())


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

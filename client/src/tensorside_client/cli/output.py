"""Lines and tables for people, and JSON for scripts."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from tensorside_client.results import spelled
from tensorside_client.results.text import printable, table_lines


def show(line: str) -> None:
    print(printable(line))


def note(line: str) -> None:
    """For the person at the terminal, and not for a pipe."""
    print(printable(line), file=sys.stderr)


def show_json(content: Any, file: TextIO | None = None) -> None:
    print(json.dumps(spelled(content), allow_nan=False), file=file)


def show_table(rows: Iterable[Sequence[str]], align: str) -> None:
    for line in table_lines(rows, align):
        print(line)

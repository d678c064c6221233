"""Hints: advice that HTTP, Python and the shell each put into their own words.

A hint is a sentence with terms in braces, and never holds a user's text.

    {cast}  {layout=NCHW}  {index=}    an option: switched on, with this value, or just by name
    {load_archive}                     one of `OPERATIONS`
    {max_points}                       a field of `Limits`, after "max_"; or {capacity}
"""

import re
from collections.abc import Callable

type Wording = Callable[[str, str | None], str]  # takes a term's name, and its value if it has one

OPERATIONS = {
    "list_tensors": "the list of tensors",
    "load": "a load of one file",
    "load_archive": "a load of an archive",
    "read": "a read of a part",
    "write_buffer": "a write of the raw buffer",
}

_TERM = re.compile(r"\{(\w+)(?:=([^}]*))?\}")


def worded(hint: str, wording: Wording) -> str:
    return _TERM.sub(lambda term: wording(term[1], term[2]), hint)


def term(option: str, value: object) -> str:
    return f"{{{option}={value}}}"


def in_python(name: str, value: str | None) -> str:
    if name in OPERATIONS:
        return OPERATIONS[name]
    if name.startswith("max_"):
        return f"Limits.{name.removeprefix('max_')}"
    if name == "capacity":
        return "the store's capacity_bytes"
    return f"{name}={'True' if value is None else value}"

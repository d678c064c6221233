"""The service's advice, in the words of Python or of the shell.

A hint is a sentence with terms in braces, and never holds a user's text.

    {cast}  {layout=NCHW}  {index=}    an option: switched on, with this value, or just by name
    {load_archive}                     an operation
    {max_points}  {capacity}           a setting of the service
"""

import re
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

Wording: TypeAlias = Callable[[str, str | None], str]  # takes a term's name, and its value if any


class _Operation(NamedTuple):
    python: str
    shell: str


OPERATIONS = {
    "list_tensors": _Operation("client.tensors()", "tensorctl ls"),
    "load": _Operation("client.load()", "tensorctl load --name"),
    "load_archive": _Operation("client.load_many()", "tensorctl load --prefix"),
    "read": _Operation("handle.read()", "tensorctl get"),
    "write_buffer": _Operation("handle.write_buffer()", "the client's write_buffer()"),
}

_TERM = re.compile(r"\{(\w+)(?:=([^}]*))?\}")
_NUMBERS = re.compile(r"-?[0-9.]+(,-?[0-9.]+)*")


def worded(hint: str, wording: Wording) -> str:
    return _TERM.sub(lambda term: _setting(term[1]) or wording(term[1], term[2]), hint)


def in_python(name: str, value: str | None) -> str:
    if name in OPERATIONS:
        return OPERATIONS[name].python
    if value is None:
        return f"{name}=True"
    if _NUMBERS.fullmatch(value) and "," in value:
        return f"{name}=({value.replace(',', ', ')})"
    if not value or _NUMBERS.fullmatch(value):
        return f"{name}={value}"
    return f'{name}="{value}"'


def in_shell(name: str, value: str | None) -> str:
    if name in OPERATIONS:
        return OPERATIONS[name].shell
    if name == "index":  # part of a selection, which has no dashes
        return f"index={value}"
    return f"{_flag(name)} {value}" if value else _flag(name)


def _setting(name: str) -> str | None:
    return f"the service's {_flag(name)}" if name.startswith("max_") or name == "capacity" else None


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")

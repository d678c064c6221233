"""Which layers are recorded, and under which names."""

import hashlib
import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import TypeAlias

from tensorside_client.errors import InvalidRequest

Globs: TypeAlias = str | Iterable[str]

_MOST_CHARACTERS = 255  # of a name in the service, with its prefix
_DIGEST_CHARACTERS = 8
_RESERVED = re.compile(r"outputs/\d+|__metadata__")


def chosen(layers: Collection[str], include: Globs | None, exclude: Globs | None) -> list[str]:
    """In their own order. A pattern of `include` that matches nothing is taken for a mistake."""
    wanted = set(layers) if include is None else set()
    for pattern in as_list(include):
        if not (matching := _matching(layers, pattern)):
            examples = get_close_matches(pattern, layers, cutoff=0)
            raise InvalidRequest(f"include={pattern!r} matches no layer; some are {examples}")
        wanted |= matching
    for pattern in as_list(exclude):
        wanted -= _matching(layers, pattern)
    return [layer for layer in layers if layer in wanted]


def as_list(texts: str | Iterable[str] | None) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts or ())


class Names:
    """Gives each tensor of a run a name that the service takes, and that no other has."""

    def __init__(self, prefix: str) -> None:
        self._room = _MOST_CHARACTERS - len(prefix)
        self._calls: dict[str, int] = {}
        self._taken: set[str] = set()
        self._outputs = 0

    def of_call(self, layer: str) -> str:
        """`relu`, then `relu@2`, `relu@3` and so on."""
        self._calls[layer] = call = self._calls.get(layer, 0) + 1
        return layer if call == 1 else f"{layer}@{call}"

    def of_tensor(self, wanted: str) -> str:
        name = self._fitted(wanted)
        while name in self._taken or _RESERVED.fullmatch(name):
            name = self._fitted(self.of_call(wanted))
        self._taken.add(name)
        return name

    def of_output(self) -> str:
        self._outputs += 1
        return f"outputs/{self._outputs - 1}"

    def _fitted(self, name: str) -> str:
        """Some converters name a fused node after all of its parts, in thousands of characters."""
        if not name.isprintable():
            name = name.encode("unicode_escape").decode()
        if len(name) <= self._room:
            return name
        digest = hashlib.sha256(name.encode()).hexdigest()[:_DIGEST_CHARACTERS]
        return f"{name[: self._room - _DIGEST_CHARACTERS - 1]}~{digest}"


def _matching(layers: Iterable[str], pattern: str) -> set[str]:
    return {layer for layer in layers if layer == pattern or fnmatchcase(layer, pattern)}

"""Telling a tensor's name from the route's word after it, when the name may hold slashes."""

import re
from collections.abc import Container, Iterable

from starlette.types import Scope

NAMED_PREFIX = "/v1/tensors/"
NAMED_TEMPLATE = NAMED_PREFIX + "{name}"


def route_path(scope: Scope) -> str:
    """The path within this application, wherever that is mounted."""
    path: str = scope["path"]
    root = scope.get("root_path", "")
    return path[len(root) :] if root and path.startswith(root + "/") else path


def split_path(path: str, raw_path: bytes, words: Container[str]) -> tuple[str, str | None]:
    """The route's template, and the name if it has one. Only `raw_path` tells / from %2F."""
    if not path.startswith(NAMED_PREFIX):
        return path, None
    if b"%" in raw_path and NAMED_PREFIX.encode() not in raw_path:
        return "", None
    rest = path.removeprefix(NAMED_PREFIX)
    name, slash, word = rest.rpartition("/")
    if slash and word in words and b"%2f" not in raw_path.rpartition(b"/")[2].lower():
        return f"{NAMED_TEMPLATE}/{word}", name
    return NAMED_TEMPLATE, rest


def matches_as_sent(raw_path: bytes, patterns: Iterable[re.Pattern[str]]) -> bool:
    """Whether a path that has a name matches one of them, with %2F separating nothing."""
    path = NAMED_PREFIX + raw_path.decode("latin1").partition(NAMED_PREFIX)[2]
    return any(pattern.match(path) for pattern in patterns)

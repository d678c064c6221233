"""Recognising a request that is like one which has just passed every check of the long way.

The HTTP parser sees none of its bytes, so the long way can still be handed it as it came. Its
headers must equal those that the parser gave for the earlier request, so nothing odd gets by.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from app.http.paths import split_path
from app.http.query import decoded
from app.http.route import TensorRoute
from app.server.shortcuts.operations import Shortcut
from core.errors import TensorError

type Headers = list[tuple[bytes, bytes]]

# A method, a path, a query and the header lines. A URL's characters are printable, and not #.
HEAD = re.compile(
    rb'([A-Z]{3,4} /[!"$->@-~]{1,1024}+)(?:\?([!"$-~]{0,1024}+))? HTTP/1\.1\r\n'
    rb"((?:[^\r]{1,1024}+\r\n){1,32}+)\r\n"
)

# These change what a request means, or how its body comes.
_SPECIAL_HEADERS = {b"expect", b"if-match", b"if-none-match", b"transfer-encoding", b"upgrade"}


class Approval(NamedTuple):
    route: TensorRoute
    shortcut: Shortcut
    headers: Headers  # without the length


def plain_headers(headers: Headers) -> Headers | None:
    """Those of a request, without its length. None if one of them needs the long way."""
    for name, value in headers:
        if name in _SPECIAL_HEADERS or value[:10].lower() == b"multipart/":
            return None
    return [header for header in headers if header[0] != b"content-length"]


@lru_cache(maxsize=256)
def parse_headers(lines: bytes) -> tuple[Headers | None, int]:
    """The plain headers, and the body's length."""
    fields = [line.partition(b": ") for line in lines.split(b"\r\n")[:-1]]
    headers = [(name.lower(), value) for name, _, value in fields]
    length, *others = [value for name, value in headers if name == b"content-length"] or [b"0"]
    if others or not (length.isdigit() and len(length) < 10):
        return None, 0
    return plain_headers(headers), int(length)


@lru_cache(maxsize=4096)
def parse_target(text: bytes, root_path: str, words: frozenset[str]) -> tuple[str, str]:
    """A method and a raw path as "GET /v1/tensors/{name}/at" and the name, as the router does."""
    method, _, raw_path = text.partition(b" ")
    try:
        path = decoded(raw_path)
    except TensorError:
        return "", ""
    if path.startswith(root_path + "/"):
        path = path.removeprefix(root_path)
    template, name = split_path(path, raw_path, words)
    return f"{method.decode()} {template}", name or ""

"""What the two arguments of `compare` stand for."""

import os

from tensorside_client.cli.exits import UsageError
from tensorside_client.cli.paths import ARCHIVE_SUFFIXES
from tensorside_client.client import Client
from tensorside_client.errors import InvalidRequest, NotFound, TensorsideError
from tensorside_client.targets import query

KINDS = ("tensors", "file", "prefixes", "files")


def kind_of(client: Client, actual: str, expected: str) -> str:
    """It never guesses between two readings: the wrong one could pass."""
    if not (os.path.exists(actual) and os.path.exists(expected)):
        return _loaded_kind(client, actual, expected)
    try:
        is_loaded = _is_tensor(client, actual) or (
            _is_prefix(client, actual) and _is_prefix(client, expected)
        )
    except TensorsideError:  # files need no service, and no token for one
        is_loaded = False
    if is_loaded:
        raise UsageError(
            f"{actual} is both on this disk and in the service; "
            f"add --as files, or --as {_loaded_kind(client, actual, expected)}"
        )
    return "files"


def _loaded_kind(client: Client, actual: str, expected: str) -> str:
    if _looks_like_archive(actual) and _looks_like_archive(expected):
        for path in (actual, expected):
            os.stat(path)  # one of them is mistyped
    is_file = os.path.exists(expected) and not os.path.isdir(expected)
    is_tensor = _is_tensor(client, expected)
    is_many = os.path.isdir(expected) or _looks_like_archive(expected)
    if is_many and not (is_tensor or _is_prefix(client, expected)):
        raise UsageError(
            f"load {expected} first, with tensorctl load --prefix; then compare the two prefixes"
        )
    if not _is_tensor(client, actual):
        if os.path.isfile(actual) and is_tensor:
            raise UsageError(f"a file is the expected side, and goes last: {expected} {actual}")
        if is_file or is_tensor:
            raise NotFound(f"no tensor is named {actual}; for prefixes, add --as prefixes")
        return "prefixes"
    if is_file and is_tensor:
        raise UsageError(f"{expected} is a tensor and a file; add --as tensors or --as file")
    if not (is_file or is_tensor):
        raise NotFound(
            f"{expected} is neither a tensor nor a file; for prefixes, add --as prefixes"
        )
    return "file" if is_file else "tensors"


def _looks_like_archive(path: str) -> bool:
    return path.lower().endswith(ARCHIVE_SUFFIXES)


def _is_tensor(client: Client, text: str) -> bool:
    try:
        return text != "" and text in client
    except InvalidRequest:  # a path or a prefix need not be a valid name
        return False


def _is_prefix(client: Client, text: str) -> bool:
    page = client.transport.json("GET", "/v1/tensors" + query({"prefix": text, "limit": 1}))
    return bool(page["tensors"])

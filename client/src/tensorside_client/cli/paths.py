"""Whether a path holds one tensor or many."""

import os
import re

from tensorside_client.bodies import FORMATS, first_bytes, suffix_of
from tensorside_client.signatures import NOT_NPY, NPY_MAGIC, is_index, is_safetensors, is_zip

ARCHIVE_SUFFIXES = (".npz", ".zip", ".safetensors")

_FLOAT_HEADER = re.compile(rb".{10,12}\{'descr': '[<>|][fcV]", re.DOTALL)  # void is a small float
# Tools also dump tensors as .txt, as .json and with no suffix, so those are notes by name only.
_NOTE_SUFFIXES = (".md", ".log", ".yaml", ".yml", ".py", ".ini", ".db")
_NOTE_NAMES = re.compile(
    r"(readme|license|notice|notes?|meta(data)?|info|(.+[_-])?config)(\.txt|\.json)?", re.IGNORECASE
)


def holds_many(path: str) -> bool:
    """A raw dump may start with any bytes, so its name decides."""
    suffix = suffix_of(path)
    if os.path.isdir(path) or is_index(path) or suffix in ARCHIVE_SUFFIXES:
        return True
    start = b"" if suffix == ".raw" else first_bytes(path)
    return is_zip(start) or is_safetensors(start)


def is_npy(path: str) -> bool:
    return first_bytes(path).startswith(NPY_MAGIC)


def is_float_npy(path: str) -> bool:
    if not is_npy(path):
        return False
    with open(path, "rb") as file:
        return bool(_FLOAT_HEADER.match(file.read(64)))


def is_single_file_name(path: str) -> bool:
    """For a file that cannot be looked into."""
    return suffix_of(path) in FORMATS and not is_index(path)


def may_hold_tensors(skipped: str, detail: str) -> bool:
    """Whether a member that a load skipped is more than a note or a desktop's own file."""
    name = os.path.basename(skipped)
    if name.startswith("._"):
        return False
    is_note = (
        name.startswith(".") or suffix_of(name) in _NOTE_SUFFIXES or _NOTE_NAMES.fullmatch(name)
    )
    return detail != NOT_NPY or not is_note


def stem_of(path: str) -> str:
    name = os.path.basename(path)
    return os.path.splitext(name)[0] if suffix_of(name) in FORMATS else name

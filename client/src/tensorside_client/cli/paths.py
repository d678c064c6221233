"""Whether a path holds one tensor or many."""

import os

from tensorside_client.bodies import FORMATS, first_bytes, suffix_of
from tensorside_client.signatures import NOT_NPY, NPY_MAGIC, is_index, is_safetensors, is_zip

ARCHIVE_SUFFIXES = (".npz", ".zip", ".safetensors")

_NOTES = ("", ".md", ".txt", ".log", ".json", ".yaml", ".yml", ".py", ".ini", ".db")


def holds_many(path: str) -> bool:
    """A raw dump may start with any bytes, so its name decides."""
    suffix = suffix_of(path)
    if os.path.isdir(path) or is_index(path) or suffix in ARCHIVE_SUFFIXES:
        return True
    start = b"" if suffix == ".raw" else first_bytes(path)
    return is_zip(start) or is_safetensors(start)


def is_npy(path: str) -> bool:
    return first_bytes(path).startswith(NPY_MAGIC)


def is_single_file_name(path: str) -> bool:
    """For a file that cannot be looked into."""
    return suffix_of(path) in FORMATS and not is_index(path)


def may_hold_tensors(skipped: str, detail: str) -> bool:
    """Whether a member that a load skipped is more than a note or a desktop's own file."""
    if os.path.basename(skipped).startswith("._"):
        return False
    return detail != NOT_NPY or suffix_of(skipped) not in _NOTES


def stem_of(path: str) -> str:
    name = os.path.basename(path)
    return os.path.splitext(name)[0] if suffix_of(name) in FORMATS else name

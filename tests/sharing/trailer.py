"""A buffer file as docs/sharing.md describes it, with no code of either side's."""

import fcntl
from contextlib import contextmanager

import numpy as np

PENDING, WRITING, DELETED = 1, 2, 4

_WORDS = "version", "removals", "journal", "size_bytes", "waiter_since_ns", "waiter_until_ns"
_TRAILER = [("magic", "S8"), ("format", "<u4"), ("state", "<u4"), *((w, "<u8") for w in _WORDS)]


def map_trailer(descriptor):
    """Its fields follow the file, and can be set."""
    at = -(-descriptor["size"] // 64) * 64
    return np.memmap(descriptor["path"], _TRAILER, "r+", at, 1)[0]


def map_elements(descriptor, mode="r"):
    memory = np.memmap(descriptor["path"], mode=mode)
    geometry = descriptor["offset"], descriptor["strides"]
    return np.ndarray(descriptor["shape"], descriptor["dtype"], memory, *geometry)


@contextmanager
def locked(descriptor, mode):
    with open(descriptor["path"], "rb") as file:
        fcntl.flock(file, mode)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)


def write_silently(descriptor, value):
    """As a neighbour built on release 0.1.0 writes: it wakes nobody. Gives the new version."""
    trailer = map_trailer(descriptor)
    with locked(descriptor, fcntl.LOCK_EX):
        trailer["state"] = WRITING
        map_elements(descriptor, "r+")[...] = value
        trailer["version"] += 1
        trailer["state"] = 0
        return int(trailer["version"])


def can_lock(descriptor, mode=fcntl.LOCK_EX):
    try:
        with locked(descriptor, mode | fcntl.LOCK_NB):
            return True
    except BlockingIOError:
        return False

"""Writing a buffer's first contents. No reader knows of the file yet, so nothing is staged."""

import mmap
import os

import numpy as np

from core.dtypes import Array, as_bytes
from core.loader import Payload
from core.storage import disk
from core.storage.buffers.trailer import new_trailer, trailer_offset
from core.tensor import TensorInfo

_FILL_BYTES = 512 << 10


def write_new_buffer(fd: int, size_bytes: int, contents: Payload | Array | None) -> int:
    """`contents` is the tensor's file, one value for every item, or none. Gives the version.

    Every page is allocated: a hole in a mapped file is a SIGBUS when its file system fills.
    """
    if isinstance(contents, Payload) and _is_whole_buffer(contents.target):
        offset = 0
        for _, values in contents.blocks():
            disk.write_at(fd, as_bytes(values), offset)
            offset += values.nbytes
    elif size_bytes:
        os.posix_fallocate(fd, 0, size_bytes)
        if isinstance(contents, Payload):
            contents.into(contents.target.view(mmap.mmap(fd, size_bytes)))
        elif contents is not None:
            _fill(fd, size_bytes - size_bytes % contents.itemsize, contents)
    version = int(contents is not None)
    padding = bytes(trailer_offset(size_bytes) - size_bytes)
    disk.write_at(fd, padding + new_trailer(size_bytes, version), size_bytes)
    os.fdatasync(fd)
    return version


def set_first_version(path: str, size_bytes: int, version: int) -> None:
    fd = disk.open_file(path)
    disk.write_at(fd, new_trailer(size_bytes, version), trailer_offset(size_bytes))
    os.fdatasync(fd)


def _is_whole_buffer(target: TensorInfo) -> bool:
    return target.contiguous and target.nbytes == target.size_bytes


def _fill(fd: int, nbytes: int, value: Array) -> None:
    pattern = as_bytes(np.repeat(value, min(nbytes, _FILL_BYTES) // value.itemsize))
    for offset in range(0, nbytes, _FILL_BYTES):
        disk.write_at(fd, pattern[: nbytes - offset], offset)

"""The few file operations that storage is built from."""

import errno
import fcntl
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from core.errors import Busy, NoSpace, TensorError

PRIVATE = 0o600

_F_GET_SEALS = 1034  # `fcntl` lacks it where Python was built against an old C library


class Fd(int):
    """A file descriptor that closes with its last reference."""

    __slots__ = ()

    def __del__(self, close=os.close) -> None:  # type: ignore[no-untyped-def]
        close(self)


def open_file(path: str, flags: int = os.O_RDWR) -> Fd:
    return Fd(os.open(path, flags, PRIVATE))


def create_file(path: str) -> Fd:
    return open_file(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)


def file_size(fd: int) -> int:
    return os.lseek(fd, 0, os.SEEK_END)


def write_at(fd: int, data: bytes | bytearray | memoryview, offset: int) -> None:
    while (written := os.pwrite(fd, data, offset)) < len(data):
        data, offset = memoryview(data)[written:], offset + written


def remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def sync_folder(path: str) -> None:
    os.fsync(open_file(path, os.O_RDONLY))


def try_flock(fd: int, mode: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(fd, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def locked(path: str) -> Iterator[None]:
    """Exclude every other thread and process that locks this file or folder."""
    fd = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield
    finally:
        os.close(fd)


def is_in_memory(path: str) -> bool:
    """Whether a file is on tmpfs, the one file system whose files have seals."""
    try:
        fcntl.fcntl(open_file(path, os.O_RDONLY), _F_GET_SEALS)
    except OSError:
        return False
    return True


def shortage(error: BaseException | None) -> TensorError | None:
    """The error to report if `error` only says that something has run out."""
    number = getattr(error, "errno", None)
    code = getattr(error, "sqlite_errorcode", 0)
    if number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) or code in _SQLITE_FULL:
        return NoSpace("the data folder's file system is full; delete tensors, or make it larger")
    if number in (errno.EMFILE, errno.ENFILE):
        return Busy("the service is out of file descriptors; try again, or raise ulimit -n")
    if code & 0xFF == sqlite3.SQLITE_BUSY:
        return Busy("another process keeps the catalog locked; try again")
    return None


def raise_if_shortage(error: BaseException | None) -> None:
    if found := shortage(error):
        try:
            raise found from error
        finally:
            del found  # or a cycle through the traceback keeps the request's files, and their space


_SQLITE_FULL = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)

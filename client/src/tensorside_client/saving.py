"""Downloading into a file, which takes its place only when it is whole."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from tensorside_client.bodies import COPY_BYTES, Path
from tensorside_client.http import Download


def copy(file: BinaryIO, download: Download) -> None:
    if download.header("content-type") not in ("application/octet-stream", "application/json"):
        raise download.foreign(download.read(120))
    buffer = memoryview(bytearray(COPY_BYTES))
    while count := download.read_some(buffer):
        piece = buffer[:count]
        while piece:  # a file without a buffer may take only a part
            piece = piece[file.write(piece) :]


@contextmanager
def replacing(destination: Path | BinaryIO) -> Iterator[BinaryIO]:
    """An open file, a pipe or a device cannot be replaced, and is written to as it is."""
    if not isinstance(destination, str | os.PathLike):
        yield destination
        return
    try:
        old_mode = os.stat(destination).st_mode
    except FileNotFoundError:
        old_mode = None
    if old_mode is not None and not stat.S_ISREG(old_mode):
        with open(destination, "wb") as file:
            yield file
        return
    path = os.path.realpath(destination)
    partial = os.path.join(os.path.dirname(path), f".tensorside-{os.urandom(6).hex()}.part")
    try:
        with open(partial, "xb") as file:
            if old_mode is not None:
                os.chmod(partial, stat.S_IMODE(old_mode))
            yield file
        os.replace(partial, path)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(partial)
        if isinstance(error, OSError) and error.filename == partial:
            error.filename = os.fspath(destination)
        raise

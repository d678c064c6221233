"""What requests send: JSON, a file or an array."""

import json
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from io import FileIO
from typing import TYPE_CHECKING, BinaryIO, TypeAlias

from tensorside_client.http import Body, Sink
from tensorside_client.results import spelled

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Path: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = "ArrayLike | Path | BinaryIO"

COPY_BYTES = 1 << 20


def json_body(content: object) -> Body:
    return bytes_body(json.dumps(spelled(content)).encode())


def bytes_body(data: bytes | memoryview) -> Body:
    view = memoryview(data).cast("B")
    return Body(len(view), lambda sink: sink.write(view))


@contextmanager
def data_body(data: "Data | None", dtype: str | None) -> Iterator[tuple[Body | None, str | None]]:
    """The body, and the `dtype=` to send with it. An array knows its own, unless it is void."""
    if data is None:
        yield None, dtype
    elif isinstance(data, str | os.PathLike):
        with open(data, "rb", buffering=0) as file:
            yield _file_body(file), dtype
    elif hasattr(data, "readinto"):
        yield _stream_body(data), dtype  # type: ignore[arg-type]
    else:
        from tensorside_client.arrays import as_array, npy_body, stated_dtype

        array = as_array(data)
        yield npy_body(array), stated_dtype(array, dtype)


def send_file(file: FileIO, status: os.stat_result, sink: Sink) -> None:
    """The last piece is held back if the file has changed, so that no mixture is loaded."""
    buffer, left = memoryview(bytearray(min(COPY_BYTES, status.st_size))), status.st_size
    while left:
        left -= (count := file.readinto(buffer[:left]))
        if not count or (not left and _stamp(os.fstat(file.fileno())) != _stamp(status)):
            raise OSError(f"{file.name} changed while it was being sent; nothing was loaded")
        sink.write(buffer[:count])


def _file_body(file: FileIO) -> Body:
    status = os.fstat(file.fileno())
    if not stat.S_ISREG(status.st_mode):
        return _stream_body(file)
    return Body(status.st_size, partial(send_file, file, status))


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def _stream_body(file: BinaryIO) -> Body:
    def write_to(sink: Sink) -> None:
        while piece := file.read(COPY_BYTES):
            sink.write(piece)

    return Body(None, write_to)

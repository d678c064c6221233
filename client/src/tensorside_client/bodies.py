"""What requests send: JSON, a file or an array."""

import json
import os
import stat
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, NamedTuple, TypeAlias

from tensorside_client.dtypes import dtype_name
from tensorside_client.errors import InvalidRequest
from tensorside_client.http import Body, Sink
from tensorside_client.results import spelled
from tensorside_client.signatures import NPY_MAGIC

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Path: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = "ArrayLike | Path | BinaryIO | bytes"
Format: TypeAlias = Literal["npy", "raw", "json"]

COPY_BYTES = 1 << 20
FORMATS: dict[str, Format] = {".npy": "npy", ".raw": "raw", ".bin": "raw", ".json": "json"}


class Upload(NamedTuple):
    """One tensor's values, and the query parameters that say how to read them."""

    body: Body | None
    options: dict[str, object]


def upload_of(
    data: "Data | None",
    dtype: Any = None,
    format: Format | None = None,
    shape: Sequence[int] | None = None,
) -> Upload:
    """An array describes itself. `dtype`, `format` and `shape` are for what a file cannot say."""
    stated = dtype_name(dtype)
    if isinstance(data, bytearray | memoryview) and (format or shape is not None or _is_npy(data)):
        data = bytes(data)  # otherwise it is an array, as NumPy has it
    if data is None or is_file(data):
        format = format or _format_of(data, has_shape=shape is not None)
        options = {"dtype": stated, "format": format, "shape": shape}
        return Upload(None if data is None else file_body(data), dict(options))
    if format is not None or shape is not None:
        raise InvalidRequest("format= and shape= describe a file or bytes; an array has its own")
    from tensorside_client.arrays import npy_body
    from tensorside_client.conversion import as_values

    values = as_values(data)
    return Upload(npy_body(values.array), {"dtype": values.stated_dtype(stated)})


def is_file(data: object) -> bool:
    """A path, an open file, or a file's contents."""
    return isinstance(data, str | bytes) or hasattr(data, "readinto") or hasattr(data, "__fspath__")


def file_body(file: Any) -> Body:
    """A path is open only while it is sent: a folder may hold more than a process can open."""
    if isinstance(file, bytes):
        return bytes_body(file)
    if not isinstance(file, str | os.PathLike):
        return Body(None, partial(_send_stream, file))
    status = os.stat(file)
    if stat.S_ISREG(status.st_mode):
        return file_part(file, status, range(status.st_size))

    def write_to(sink: Sink) -> None:
        with open(file, "rb", buffering=0) as stream:
            _send_stream(stream, sink)

    return Body(None, write_to)


def file_part(path: Path, status: os.stat_result, span: range) -> Body:
    """The last piece is held back if the file has changed since `status`: no mixture is loaded."""

    def write_to(sink: Sink) -> None:
        left = len(span)
        buffer = memoryview(bytearray(min(COPY_BYTES, left)))
        with open(path, "rb", buffering=0) as file:
            file.seek(span.start)
            while left:
                left -= (count := file.readinto(buffer[:left]))
                if not count or (not left and _stamp(os.fstat(file.fileno())) != _stamp(status)):
                    raise OSError(f"{path} changed while it was being sent; nothing was loaded")
                sink.write(buffer[:count])

    return Body(len(span), write_to)


def json_body(content: object) -> Body:
    return bytes_body(json.dumps(spelled(content)).encode())


def bytes_body(data: bytes | memoryview) -> Body:
    view = memoryview(data).cast("B")
    return Body(len(view), lambda sink: sink.write(view))


def suffix_of(path: Path) -> str:
    return os.path.splitext(path)[1].lower()


def first_bytes(path: Path) -> bytes:
    """Enough to tell a file's format. A pipe gives none, since reading would use them up."""
    if not os.path.isfile(path):
        return b""
    with open(path, "rb", buffering=0) as file:
        return file.read(16)


def _is_npy(data: bytearray | memoryview) -> bool:
    view = memoryview(data)
    return view.ndim == 1 and view[: len(NPY_MAGIC)] == NPY_MAGIC


def _format_of(file: object, has_shape: bool) -> Format | None:
    """None for a .npy, which is the service's default, under whatever name."""
    by_shape: Format | None = "raw" if has_shape else None
    if not isinstance(file, str | os.PathLike):
        return by_shape
    named = FORMATS.get(suffix_of(file), by_shape)
    if named in (None, "npy") or first_bytes(file).startswith(NPY_MAGIC):
        return None
    return named


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _send_stream(file: BinaryIO, sink: Sink) -> None:
    while piece := file.read(COPY_BYTES):
        sink.write(piece)

"""NumPy arrays on their way up and down, sent from and received into their own memory."""

from collections.abc import Iterator
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from tensorside_client.errors import InvalidRequest, UnsupportedDtype
from tensorside_client.http import Body, Download, Sink

Array: TypeAlias = npt.NDArray[Any]

SMALL_FLOATS = (
    "bfloat16",
    "float8_e4m3fn",
    "float8_e5m2",
    "float8_e4m3fnuz",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
)

_GATHER_BYTES = 1 << 20
_HEADER_ALIGNMENT = 64


@cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    """The dtype for the service's name of it."""
    if name not in SMALL_FLOATS:
        return np.dtype(name).newbyteorder("<")
    try:
        import ml_dtypes
    except ImportError:
        raise UnsupportedDtype(
            f"NumPy has no {name} of its own; install ml-dtypes (the client's extra small-floats). "
            "at() with numbers, stats(), compare() with a file and save() work without it"
        ) from None
    scalar: type[np.generic] = getattr(ml_dtypes, name)
    return np.dtype(scalar)


def as_array(data: object) -> Array:
    if isinstance(data, np.ndarray) and hasattr(data, "mask"):
        raise InvalidRequest("a masked array would lose its mask; send array.filled(VALUE)")
    array = np.asarray(data)
    dtype = array.dtype
    if _is_builtin(dtype) and dtype.kind in "biufcV" and dtype.names is None:
        return array
    # Any other type of ml_dtypes would travel as void too, and be taken for one of these.
    if dtype.name in SMALL_FLOATS and dtype.isnative:
        return array
    raise UnsupportedDtype(
        f"a tensor cannot hold {dtype}; convert the array to a numeric dtype of NumPy's, "
        f"or to one of {', '.join(SMALL_FLOATS)}"
    )


def stated_dtype(array: Array, stated: str | None) -> str | None:
    """What `dtype=` must say, since a .npy header has no name for the small floats."""
    if array.dtype.type is np.void or (stated is None and _is_builtin(array.dtype)):
        return stated
    name = array.dtype.name
    if stated not in (None, name):
        raise InvalidRequest(
            f"dtype={stated} only says what a void array holds, and this one holds {name}; "
            "convert it with astype, or register the tensor and load with cast=True"
        )
    return name if name in SMALL_FLOATS else None


def npy_body(array: Array) -> Body:
    fortran = array.flags.f_contiguous and not array.flags.c_contiguous
    header = _npy_header(array, fortran)

    def write_to(sink: Sink) -> None:
        sink.write(header)
        for piece in _pieces(array.T if fortran else array):
            sink.write(piece)

    return Body(len(header) + array.nbytes, write_to)


def received(download: Download) -> Array:
    """The array of a `format=raw` answer."""
    shape = [int(length) for length in download.header("tensor-shape").split(",") if length]
    array = np.empty(shape, numpy_dtype(download.header("tensor-dtype")))
    download.fill(_memory(array))
    return array


def received_npy(download: Download) -> Array:
    """The same, for the answers that always have a header."""
    download.header("tensor-dtype")
    start = download.read(10)  # the magic, version 1.0, and the length of the rest
    download.read(int.from_bytes(start[8:], "little"))
    return received(download)


def _is_builtin(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__module__ == "numpy"


def _npy_header(array: Array, fortran: bool) -> bytes:
    descr = array.dtype.str if _is_builtin(array.dtype) else f"|V{array.itemsize}"
    text = repr({"descr": descr, "fortran_order": fortran, "shape": array.shape})
    text += " " * (-(len(text) + 11) % _HEADER_ALIGNMENT) + "\n"
    return b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text.encode()


def _pieces(array: Array) -> Iterator[memoryview]:
    """Its bytes in C order: its own memory if that is dense, or else a megabyte at a time."""
    if array.flags.c_contiguous:
        yield _memory(array)
    elif array.nbytes <= _GATHER_BYTES:
        yield _memory(np.ascontiguousarray(array))
    elif rows := _GATHER_BYTES * len(array) // array.nbytes:
        for start in range(0, len(array), rows):
            yield _memory(np.ascontiguousarray(array[start : start + rows]))
    else:
        for row in array:
            yield from _pieces(row)


def _memory(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data

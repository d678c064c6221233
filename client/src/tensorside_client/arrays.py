"""NumPy arrays on their way up and down, sent from and received into their own memory."""

from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from tensorside_client.dtypes import SMALL_FLOATS
from tensorside_client.errors import InvalidRequest, UnsupportedDtype
from tensorside_client.http import Body, Download, Sink

Array: TypeAlias = npt.NDArray[Any]

_COPIED_BYTES = 1 << 20
_HEADER_ALIGNMENT = 64


class Values(NamedTuple):
    """Elements to send. A small float is a void array and its name, which needs no ml_dtypes."""

    array: Array
    small_float: str | None = None

    def stated_dtype(self, stated: str | None) -> str | None:
        """What `dtype=` must say, given what the caller said. It cannot name two dtypes at once."""
        if self.small_float is None:
            return stated
        if stated not in (None, self.small_float):
            raise InvalidRequest(
                f"dtype={stated} would misread this array, which holds {self.small_float}; "
                "convert it yourself, or register the tensor and load with cast=True"
            )
        return self.small_float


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
            "at() with numbers, torch(), stats(), compare() and save() work without it"
        ) from None
    scalar: type[np.generic] = getattr(ml_dtypes, name)
    return np.dtype(scalar)


def npy_body(array: Array) -> Body:
    fortran = array.flags.f_contiguous and not array.flags.c_contiguous
    header = _npy_header(array.dtype, array.shape, fortran)

    def write_to(sink: Sink) -> None:
        sink.write(header)
        for piece in _pieces(array.T if fortran else array):
            sink.write(piece)

    return Body(len(header) + array.nbytes, write_to)


def raw_body(array: Array) -> Body:
    """In C order, and little-endian."""

    def write_to(sink: Sink) -> None:
        if array.dtype.byteorder != ">" and array.flags.c_contiguous:
            sink.write(memory_of(array))
            return
        little = array.dtype.newbyteorder("<")
        for piece in _copied_pieces(array, little):
            sink.write(piece)

    return Body(array.nbytes, write_to)


def received(download: Download) -> Array:
    """The array of a `format=raw` response."""
    return received_as(numpy_dtype(download.header("tensor-dtype")), download)


def received_as(dtype: npt.DTypeLike, download: Download) -> Array:
    shape = [int(length) for length in download.header("tensor-shape").split(",") if length]
    array = np.empty(shape, dtype)
    download.fill(memory_of(array))
    return array


def received_npy(download: Download) -> Array:
    """The same, for the responses that always have a header."""
    download.header("tensor-dtype")
    start = download.read(10)  # the magic, version 1.0, and the length of the rest
    download.read(int.from_bytes(start[8:], "little"))
    return received(download)


def memory_of(array: Array) -> memoryview:
    """The bytes of an array that is dense in C order."""
    return array.reshape(-1).view(np.uint8).data


@lru_cache(256)
def _npy_header(dtype: np.dtype[Any], shape: tuple[int, ...], fortran: bool) -> bytes:
    text = repr({"descr": dtype.str, "fortran_order": fortran, "shape": shape})
    text += " " * (-(len(text) + 11) % _HEADER_ALIGNMENT) + "\n"
    return b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text.encode()


def _pieces(array: Array) -> Iterator[memoryview]:
    """Its bytes in C order: its own memory if that is dense."""
    if array.flags.c_contiguous:
        yield memory_of(array)
    else:
        yield from _copied_pieces(array, array.dtype)


def _copied_pieces(array: Array, dtype: np.dtype[Any]) -> Iterator[memoryview]:
    """A megabyte at a time, so that no second copy of a large array is made."""
    if array.nbytes <= _COPIED_BYTES:
        yield memory_of(np.ascontiguousarray(array, dtype))
    elif rows := _COPIED_BYTES * len(array) // array.nbytes:
        for start in range(0, len(array), rows):
            yield memory_of(np.ascontiguousarray(array[start : start + rows], dtype))
    else:
        for row in array:
            yield from _copied_pieces(row, dtype)

"""One array in any of its three forms: a .npy file, raw bytes, or JSON.

Raw bytes are the elements in C order, little-endian. JSON is nested lists, or the object
`{"dtype", "shape", "values"}` that a read gives. What they leave unsaid, the tensor supplies.
"""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from core.dtypes import Array, Dtype, as_bytes, is_float, parse_dtype
from core.errors import BadFile, InvalidRequest, ShapeMismatch, quoted
from core.formats.array_file import ArrayFile
from core.formats.json_text import read_json_arrays
from core.formats.lists import from_lists, integers_if_whole
from core.formats.npy import MAGIC, open_npy
from core.formats.sniffing import SNIFF_BYTES, wrong_format
from core.formats.stream import Stream
from core.layout import arranged, named
from core.limits import MAX_EXTENT, MAX_RANK, Limits
from core.loader import LoadOptions
from core.selection import Selection
from core.tensor import Shape, TensorInfo

type Format = Literal["npy", "raw", "json"]

_OBJECT_FIELDS = {"dtype", "shape", "values", "version"}


class BodyOptions(NamedTuple):
    format: Format = "npy"
    shape: Shape | None = None
    big_endian: bool = False  # of raw bytes


def parse_shape(text: str) -> Shape:
    """Lengths between commas, perhaps in brackets. None at all is the shape of one number."""
    inner = text.strip()
    if inner[:1] + inner[-1:] in ("[]", "()"):
        inner = inner[1:-1].strip()
    parts = [part.strip() for part in inner.removesuffix(",").split(",")] if inner else []
    if not all(part.isascii() and part.isdigit() and len(part) < 30 for part in parts):
        raise InvalidRequest(
            f"a shape is lengths between commas, such as 1,224,224,3; got {quoted(text)}"
        )
    return _checked_shape([int(part) for part in parts])


def open_to_load(
    stream: Stream,
    body: BodyOptions,
    tensor: TensorInfo | None,
    options: LoadOptions,
    limits: Limits,
) -> tuple[ArrayFile, LoadOptions]:
    """`tensor` is the one of that name, if there is one. The options are those to load with."""
    if body.format == "npy":
        return _open_npy(stream, body, limits), options
    dtype = options.dtype or (tensor.dtype if tensor else None)
    if body.format == "json":
        values, own_dtype, shape = _read_json(stream, body, limits)
        if options.quantize and not (dtype and is_float(dtype)):
            dtype = np.dtype(np.float64)
        array = from_lists(values, own_dtype or dtype)
        if shape is None and not array.size and tensor is not None:
            shape = _shape_of_part(tensor, options.selection, options.layout)
        return _as_file(array, shape), options
    shape = body.shape
    if shape is None and tensor is not None:
        shape = _shape_of_part(tensor, options.selection, options.layout)
    if dtype is None or shape is None:
        raise InvalidRequest(
            "raw bytes do not say what they hold, and there is no tensor of this name to tell",
            "give both {dtype=} and {shape=}",
        )
    if options.quantize and options.dtype is None:
        raise InvalidRequest("raw bytes do not say which floats they hold", "give {dtype=}")
    if tensor is not None and (options.cast or options.quantize):
        options = options._replace(dtype=None)  # it is the body's, and the tensor keeps its own
    return _open_raw(stream, body, dtype, shape, limits), options


def open_expected(
    stream: Stream,
    body: BodyOptions,
    tensor: TensorInfo,
    options: LoadOptions,
    limits: Limits,
) -> ArrayFile:
    """What a part of the tensor is to be compared with."""
    if body.format == "npy":
        return _open_npy(stream, body, limits)
    if body.format == "json":
        values, dtype, shape = _read_json(stream, body, limits)
        dtype = dtype or options.dtype
        return _as_file(from_lists(values, dtype) if dtype else _as_written(values, tensor), shape)
    shape = body.shape
    if shape is None:
        shape = _shape_of_part(named(tensor, options.layout), options.selection, options.layout)
    return _open_raw(stream, body, options.dtype or tensor.dtype, shape, limits)


def _open_npy(stream: Stream, body: BodyOptions, limits: Limits) -> ArrayFile:
    if body.shape is not None:
        raise InvalidRequest(
            "a .npy file states its own shape", "leave {shape=} out, or add {format=raw}"
        )
    if stream.peek(len(MAGIC)) != MAGIC:
        raise wrong_format(stream.read(SNIFF_BYTES), "a .npy file", takes_other_formats=True)
    return open_npy(stream, limits)


def _open_raw(
    stream: Stream, body: BodyOptions, dtype: Dtype, shape: Shape, limits: Limits
) -> ArrayFile:
    limits.check_tensor(shape, dtype.itemsize)
    file = ArrayFile(dtype.newbyteorder(">") if body.big_endian else dtype, shape, False, stream)
    if stream.size in (None, file.nbytes):
        return file
    cause = f"shape {shape} of {dtype} takes {file.nbytes} bytes, but {stream.size} came"
    if not stream.size:
        raise wrong_format(b"", f"{file.nbytes} raw bytes")
    if stream.peek(len(MAGIC)) == MAGIC:
        raise BadFile(f"{cause}, and they are a .npy file", "leave {format=} out")
    raise BadFile(cause, "say what they hold with {dtype=} and {shape=}, or send them all again")


def _shape_of_part(tensor: TensorInfo, selection: Selection, layout: str | None) -> Shape:
    part = tensor if selection.is_everything else tensor.select(selection.picks(tensor))
    return arranged(part, layout).shape if layout and part.layout else part.shape


def _read_json(
    stream: Stream, body: BodyOptions, limits: Limits
) -> tuple[Any, Dtype | None, Shape | None]:
    """The nested lists, with the dtype and the shape if they are stated."""
    document = read_json_arrays(stream, limits, "nested lists in JSON")
    if not isinstance(document, dict):
        return document, None, body.shape
    if "values" not in document or document.keys() - _OBJECT_FIELDS:
        raise InvalidRequest(
            'expected nested lists, or an object with "values" and perhaps "dtype" and "shape"; '
            f"got one with {quoted(list(document))}"
        )
    dtype, shape = document.get("dtype"), document.get("shape")
    if not isinstance(dtype, str | None):
        raise InvalidRequest(f'"dtype" takes a name, such as "float32"; got {quoted(dtype)}')
    shape = body.shape if shape is None else _checked_shape(shape)
    if body.shape not in (None, shape):
        raise ShapeMismatch(f"the body's shape is {shape}, not {body.shape}", "leave {shape=} out")
    return document["values"], None if dtype is None else parse_dtype(dtype), shape


def _checked_shape(lengths: Any) -> Shape:
    if not isinstance(lengths, list) or len(lengths) > MAX_RANK:
        raise InvalidRequest(f"a shape is a list of at most {MAX_RANK} lengths")
    shape = from_lists(lengths, np.dtype(np.uint64), "shape")
    if shape.ndim != 1 or math.prod(filter(None, shape.tolist())) * 16 > MAX_EXTENT:
        raise InvalidRequest(f"no array has the shape {quoted(lengths)}")
    return tuple(shape.tolist())


def _as_written(values: Any, tensor: TensorInfo) -> Array:
    """Not in the tensor's dtype: rounding the expected values would hide differences."""
    if tensor.dtype.kind == "c":
        return from_lists(values, np.dtype(np.complex128))
    if tensor.quantization is not None:
        return from_lists(values, None)
    if not is_float(tensor.dtype):
        return integers_if_whole(values)  # as floats, they would be compared with a tolerance
    return from_lists(values, np.dtype(np.float64))


def _as_file(array: Array, shape: Shape | None) -> ArrayFile:
    """A stated shape also arranges a flat list, and completes the shape of an empty one."""
    if shape is None:
        shape = array.shape
    flat_or_empty = array.size == math.prod(shape) and (array.ndim <= 1 or not array.size)
    if array.shape != shape and not flat_or_empty:
        raise ShapeMismatch(f"the values have shape {array.shape}, not {shape}")
    return ArrayFile(array.dtype, shape, False, Stream.of(bytes(as_bytes(array))))

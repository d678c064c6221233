r"""The .npy header.

    \x93NUMPY  major  minor  length  text  elements

`length` is a little-endian uint16 in version 1.0 and a uint32 in 2.0 and 3.0. `text` is that many
bytes (Latin-1; UTF-8 in 3.0) of a Python dict literal with the keys `descr`, `fortran_order` and
`shape`. The elements follow at once, in C or Fortran order, and end the file.

NumPy's own header readers read before they limit the size and accept (-1, True) as a shape.
"""

import ast
import math
import re
from functools import lru_cache

import numpy as np

from core.dtypes import DTYPES, FLOAT8_E5M2, SMALL_FLOATS, Dtype
from core.errors import BadFile, BytesDropped, NotNumeric, UnsupportedDtype, quoted
from core.formats.array_file import ArrayFile
from core.formats.sniffing import SNIFF_BYTES, wrong_format
from core.formats.stream import Stream
from core.limits import Limits, check_limit
from core.tensor import Shape

MAGIC = b"\x93NUMPY"

_VERSIONS = {b"\1\0": (2, "latin1"), b"\2\0": (4, "latin1"), b"\3\0": (4, "utf8")}
_PYTHON2_LONG = re.compile(r"(?<=\d) *L\b")
# np.lib.format writes a shape as it is given, and NumPy 2 prints a scalar with its type.
_NUMPY_INTEGER = re.compile(r"\bnp\.u?int(?:8|16|32|64)\((\d+)\)")
_ALIGNMENT = 64


def open_npy(stream: Stream, limits: Limits) -> ArrayFile:
    """Read and check the header. Nothing is ever unpickled."""
    start = stream.read(8)
    if not start.startswith(MAGIC):
        raise wrong_format(start + stream.read(SNIFF_BYTES), "a .npy file")
    if start[6:] not in _VERSIONS:
        raise _wrong_version(start[6:])
    length_bytes, encoding = _VERSIONS[start[6:]]
    length = int.from_bytes(stream.read(length_bytes), "little")
    check_limit(length, limits.header_bytes, "bytes of .npy header", "raise {max_header_bytes}")
    text = stream.read(length)
    if stream.position < 8 + length_bytes + length:
        raise BadFile(
            f"the file ends after {stream.position} bytes, inside its header of "
            f"{8 + length_bytes + length}; it was cut short: save or send it again"
        )
    return ArrayFile(*_parse(text, encoding), stream)


@lru_cache(maxsize=256)
def npy_header(dtype: Dtype, shape: Shape) -> bytes:
    """The header of a C-order file. Small floats are void, which np.load opens everywhere."""
    descr = f"<V{dtype.itemsize}" if dtype in SMALL_FLOATS else dtype.str
    text = f"{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}, }}"
    text += " " * (-(len(text) + 11) % _ALIGNMENT) + "\n"
    return MAGIC + b"\1\0" + len(text).to_bytes(2, "little") + text.encode()


def _wrong_version(version: bytes) -> BadFile:
    cause = f"the .npy version is not 1.0, 2.0 or 3.0, but {'.'.join(map(str, version))}"
    if len(version) < 2:
        cause = "the file ends inside its header's version"
    lost_its_zero = version[:1] + b"\0" in _VERSIONS
    return BytesDropped(cause) if lost_its_zero else BadFile(cause)


@lru_cache(maxsize=64)  # a stream of frames repeats one header
def _parse(text: bytes, encoding: str) -> tuple[Dtype, Shape, bool]:
    try:
        literal = _NUMPY_INTEGER.sub(r"\1", _PYTHON2_LONG.sub("", text.decode(encoding)))
        header = ast.literal_eval(literal)
    except SyntaxError, ValueError, TypeError, MemoryError, RecursionError, OverflowError:
        cause = f"the .npy header {quoted(text)} is not a Python literal"
        lost_its_line_end = b"\n" not in text and b"}" in text
        raise (BytesDropped(cause) if lost_its_line_end else BadFile(cause)) from None
    if not isinstance(header, dict) or header.keys() != {"descr", "fortran_order", "shape"}:
        raise BadFile(
            f"a .npy header holds descr, fortran_order and shape; this one is {quoted(text)}"
        )
    shape, fortran_order = header["shape"], header["fortran_order"]
    if not isinstance(shape, tuple) or any(type(n) is not int or not 0 <= n < 2**64 for n in shape):
        raise BadFile(f"the shape in the .npy header {quoted(text)} is no tuple of lengths")
    if not isinstance(fortran_order, bool):
        raise BadFile(f"fortran_order in the .npy header {quoted(text)} is not True or False")
    return _dtype(header["descr"], text), shape, fortran_order


def _dtype(descr: object, text: bytes) -> Dtype:
    if descr in ("<f1", "|f1", "f1"):  # np.save writes this, though np.load cannot read it
        return FLOAT8_E5M2
    try:
        dtype: Dtype = np.lib.format.descr_to_dtype(descr)  # type: ignore[call-overload]
    except TypeError, ValueError, IndexError, KeyError, SyntaxError, OverflowError, Warning:
        raise BadFile(f"descr in the .npy header {quoted(text)} is no dtype") from None
    if math.prod(dtype.shape) == 1:
        dtype = dtype.base
    if dtype.str in ("|V1", "|V2") and dtype.names is None and not dtype.shape:
        if str(descr).startswith(">V2"):
            raise UnsupportedDtype("big-endian bfloat16 is not supported; save it little-endian")
        return dtype
    if dtype.name in DTYPES:
        return dtype
    if dtype.kind in "fc":
        raise UnsupportedDtype(
            f"{dtype} differs between machines; save it as float64 or complex128"
        )
    what = "Python objects, which are never unpickled" if dtype.hasobject else quoted(str(dtype))
    raise NotNumeric(f"the file holds no numbers, but {what}; save a plain numeric array")

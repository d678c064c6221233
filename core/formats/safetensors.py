"""A .safetensors file.

    length  header  elements

`length` is a little-endian uint64. `header` is that many bytes of JSON: for each tensor its
`dtype`, `shape` and `data_offsets`, the [start, end) of its C-order, little-endian elements.
The tensors cover what follows the header with no gap, so the file can be read as it arrives.
"""

import json
import math
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from core.dtypes import BFLOAT16, DTYPES, FLOAT8_E4M3, FLOAT8_E5M2, Dtype
from core.errors import BadFile, UnsupportedDtype, quoted
from core.formats.array_file import ArrayFile
from core.formats.member import Member, check_member_count, naming, used_up
from core.formats.stream import Stream
from core.limits import Limits, check_limit
from core.tensor import Shape

_MOST_HEADER_BYTES = 16 << 20
_DTYPES = {
    **{f"{t.kind.upper()}{8 * t.itemsize}": t for t in DTYPES.values() if t.char in "bhilBHILefdF"},
    "BOOL": DTYPES["bool"],
    "BF16": BFLOAT16,
    "F8_E4M3": FLOAT8_E4M3,
    "F8_E5M2": FLOAT8_E5M2,
}


class _Placed(NamedTuple):
    start: int
    end: int
    name: str
    dtype: Dtype
    shape: Shape


def is_safetensors(start: bytes) -> bool:
    return start[4:8] == bytes(4) and start[8:].lstrip().startswith(b"{")


def safetensors_members(stream: Stream, limits: Limits) -> Iterator[Member]:
    tensors = _read_header(stream, limits)
    base, end = stream.position, 0
    for tensor in tensors:
        if tensor.start != end:
            raise BadFile(f"{quoted(tensor.name)} starts at byte {tensor.start}, not at {end}")
        limits.check_tensor(tensor.shape, tensor.dtype.itemsize)
        end = tensor.end
    if stream.size not in (None, base + end):
        raise _wrong_size(base + end, str(stream.size))
    for tensor in used_up(tensors):
        yield Member(tensor.name, ArrayFile(tensor.dtype, tensor.shape, False, stream, False))
        stream.skip(base + tensor.end - stream.position)
    if stream.position < base + end or stream.read(1):
        raise _wrong_size(base + end, "fewer" if stream.position < base + end else "more")


def _read_header(stream: Stream, limits: Limits) -> list[_Placed]:
    length = int.from_bytes(stream.read(8), "little")
    check_limit(length, _MOST_HEADER_BYTES, "bytes of .safetensors header", "split the file")
    text = stream.read(length)
    check_member_count(text.count(b'"data_offsets"'), limits)
    try:
        pairs = json.loads(text, object_pairs_hook=_compact)
    except (ValueError, RecursionError) as error:
        raise BadFile(f"the .safetensors header is cut short or is not JSON: {error}") from None
    del text
    if not isinstance(pairs, list):
        raise BadFile("the .safetensors header needs a name for each tensor")
    tensors = [_placed(name, fields) for name, fields in used_up(pairs) if name != "__metadata__"]
    return sorted(tensors, key=lambda tensor: (tensor.start, tensor.end))


def _compact(pairs: list[tuple[str, Any]]) -> object:
    """A tensor's entry as one flat tuple. Other objects stay pairs, so a repeated name is seen."""
    match dict(pairs):
        case {"dtype": str(kind), "shape": list(shape), "data_offsets": [start, end]}:
            return sys.intern(kind), start, end, *shape
    return pairs


def _placed(name: str, fields: Any) -> _Placed:
    with naming(name):
        match fields:
            case tuple((kind, start, end, *shape)) if all(
                type(number) is int and 0 <= number < 2**64 for number in (start, end, *shape)
            ):
                if kind not in _DTYPES:
                    raise UnsupportedDtype(f"{quoted(kind)} is none of {', '.join(_DTYPES)}")
                if len(shape) > 64 or end - start != math.prod(shape) * _DTYPES[kind].itemsize:
                    raise BadFile(f"{end - start} bytes are not shape {quoted(shape)} of {kind}")
                return _Placed(start, end, name, _DTYPES[kind], tuple(shape))
        raise BadFile("its entry in the header needs a dtype, a shape and data_offsets")


def _wrong_size(expected: int, came: str) -> BadFile:
    return BadFile(
        f"the header describes a file of {expected} bytes, but {came} came; save or send it again"
    )

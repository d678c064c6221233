"""A .safetensors file.

    length  header  elements

`length` is a little-endian uint64. `header` is that many bytes of JSON: for each tensor its
`dtype`, `shape` and `data_offsets`, the [start, end) of its C-order, little-endian elements.
The tensors cover what follows the header with no gap, so the file can be read as it arrives.
The key `__metadata__` is no tensor, but holds strings by name.
"""

import json
import math
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from core import dtypes
from core.dtypes import DTYPES, Dtype
from core.errors import BadFile, quoted
from core.formats import run_metadata
from core.formats.array_file import ArrayFile
from core.formats.member import Member, Skipped, check_member_count, naming, used_up
from core.formats.natural_order import natural_key
from core.formats.run_metadata import Annotation
from core.formats.stream import Stream
from core.limits import Limits, check_limit
from core.memory import reserve_memory
from core.tensor import Shape

METADATA = "__metadata__"
KINDS: dict[str, Dtype] = {
    **{f"{t.kind.upper()}{8 * t.itemsize}": t for t in DTYPES.values() if t.char in "bhilBHILefdF"},
    "BOOL": DTYPES["bool"],
    "BF16": dtypes.BFLOAT16,
    "F8_E4M3": dtypes.FLOAT8_E4M3,
    "F8_E5M2": dtypes.FLOAT8_E5M2,
    "F8_E4M3FNUZ": dtypes.FLOAT8_E4M3_FNUZ,
    "F8_E5M2FNUZ": dtypes.FLOAT8_E5M2_FNUZ,
    "F8_E8M0": dtypes.FLOAT8_E8M0,
}

# The format has no complex128. A load takes it anyway, so that any dict of arrays can be sent.
_LOADED_KINDS = KINDS | {"C128": DTYPES["complex128"]}
_PARSED_BYTES_A_BYTE = 8
_MOST_AXES = 64  # NumPy's


class _Placed(NamedTuple):
    start: int
    end: int
    name: str
    kind: str
    shape: Shape


def is_safetensors(start: bytes) -> bool:
    return start[4:8] == bytes(4) and start[8:].lstrip().startswith(b"{")


def check_header_size(size_bytes: int, limits: Limits) -> None:
    check_limit(
        size_bytes,
        limits.safetensors_header_bytes,
        "bytes of .safetensors header",
        "put fewer tensors in one file, or raise {max_safetensors_header_bytes}",
    )


def safetensors_members(stream: Stream, limits: Limits) -> Iterator[Member | Skipped]:
    """They come as their bytes lie, each with its position in the run."""
    tensors, annotations = _read_header(stream, limits)
    base = stream.position
    size = base + _checked_end(tensors, limits)
    if stream.size not in (None, size):
        raise _wrong_size(size, stream.size or 0)
    for _, end, name, kind, shape in used_up(tensors):
        annotation = annotations.pop(name, None) or Annotation(natural_key(name))
        if kind in _LOADED_KINDS:
            file = ArrayFile(_LOADED_KINDS[kind], shape, False, stream, ends_stream=False)
            position, layout, quantization = annotation
            if quantization is not None:
                with naming(name):
                    quantization = quantization.checked(file.dtype, shape)
            yield Member(name, file, position, layout, quantization)
        else:
            yield Skipped(name, f"its dtype {quoted(kind)} is not supported")
        if unread := base + end - stream.position:
            stream.skip(unread)
    if stream.position < size:
        raise _wrong_size(size, stream.position)
    if stream.read(1):
        raise _wrong_size(size, None)


def _read_header(stream: Stream, limits: Limits) -> tuple[list[_Placed], dict[str, Annotation]]:
    pairs = _read_pairs(stream, limits)
    if not isinstance(pairs, list):
        raise BadFile("the .safetensors header needs a name for each tensor")
    tensors, annotations = [], {}
    for name, fields in used_up(pairs):
        if name != METADATA:
            tensors.append(_placed(name, fields))
            continue
        for pair in fields if isinstance(fields, list) else ():
            match pair:
                case (run_metadata.KEY, text):
                    annotations = run_metadata.parse_metadata(text)
    if repeated := [name for name, count in Counter(t.name for t in tensors).items() if count > 1]:
        raise BadFile(f"two members are named {quoted(repeated[0], 300)}; keep one")
    tensors.sort()
    return tensors, annotations


def _read_pairs(stream: Stream, limits: Limits) -> object:
    length = int.from_bytes(stream.read(8), "little")
    check_header_size(length, limits)
    reserve_memory(length * _PARSED_BYTES_A_BYTE)
    try:
        text = stream.read(length).decode()
        if stream.position < 8 + length:
            raise BadFile(
                f"the file ends after {stream.position} bytes, inside its header of {8 + length}; "
                "it was cut short: save or send it again"
            )
        check_member_count(text.count('"data_offsets"'), limits)
        return json.loads(text, object_pairs_hook=_compact)
    except (ValueError, RecursionError) as error:
        raise BadFile(f"the .safetensors header is not JSON: {error}") from None


def _compact(pairs: list[tuple[str, Any]]) -> object:
    """A tensor's entry as one flat tuple. Other objects stay pairs, so a repeated name is seen."""
    fields = dict(pairs)
    kind, shape, offsets = fields.get("dtype"), fields.get("shape"), fields.get("data_offsets")
    if type(kind) is str and type(shape) is list and type(offsets) is list and len(offsets) == 2:
        return sys.intern(kind), *offsets, *shape
    return pairs


def _placed(name: str, fields: Any) -> _Placed:
    with naming(name):
        numbers = fields[1:] if type(fields) is tuple else ()
        if set(map(type, numbers)) != {int} or min(numbers) < 0 or max(numbers) >= 2**64:
            raise BadFile("its entry in the header needs a dtype, a shape and data_offsets")
        kind, start, end, shape = fields[0], fields[1], fields[2], fields[3:]
        if len(shape) > _MOST_AXES:
            raise BadFile(f"its shape has {len(shape)} axes")
        if end < start or (
            kind in _LOADED_KINDS and end - start != math.prod(shape) * _LOADED_KINDS[kind].itemsize
        ):
            raise BadFile(f"{end - start} bytes are not shape {quoted(shape)} of {quoted(kind)}")
    return _Placed(start, end, name, kind, shape)


def _checked_end(tensors: list[_Placed], limits: Limits) -> int:
    end = 0
    for tensor in tensors:
        if tensor.start != end:
            raise BadFile(f"{quoted(tensor.name)} starts at byte {tensor.start}, not at {end}")
        end = tensor.end
    if end > limits.tensor_bytes:
        for tensor in tensors:
            with naming(tensor.name):
                limits.check_tensor((tensor.end - tensor.start,), 1)
    return end


def _wrong_size(expected: int, came: int | None) -> BadFile:
    """`came` is None for a surplus that has not been counted."""
    is_short = came is not None and came < expected
    cause = "was cut short" if is_short else "has something after its last tensor"
    return BadFile(
        f"the header describes a file of {expected} bytes, but {came or 'more'} came; "
        f"it {cause}: save or send it again"
    )

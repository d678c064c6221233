"""The .safetensors format, in which arrays by name go up and a run comes down.

    length  header  elements

`length` is a little-endian uint64, and `header` that many bytes of JSON: each tensor's `dtype`,
`shape` and `data_offsets`. The service keeps a run's order, layouts and quantization in the string
`__metadata__["tensorside"]`.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tensorside_client.errors import BadFile, InvalidRequest, UnsupportedDtype
from tensorside_client.http import Body, Sink
from tensorside_client.results import Quantization, spelled

KINDS = {
    "bool": "BOOL",
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    "complex64": "C64",
    "complex128": "C128",  # only the service reads this one
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "float8_e8m0fnu": "F8_E8M0",
}

_METADATA, _RUN_KEY = "__metadata__", "tensorside"
_MOST_HEADER_BYTES = 100_000_000  # as in the safetensors library


class Member(NamedTuple):
    """`body` gives its elements, in C order and little-endian, and has a size."""

    name: str
    dtype: str
    shape: Sequence[int]
    body: Body
    layout: str | None = None
    quantization: Quantization | None = None


class Header(NamedTuple):
    tensors: dict[str, dict[str, Any]]  # dtype, shape and data_offsets, by name
    run: list[dict[str, Any]]  # name, layout and quantization, in order; empty in others' files
    size_bytes: int = 0  # with its length

    def add(self, name: str, kind: str, shape: Sequence[int], start: int, end: int) -> None:
        if name == _METADATA:
            raise InvalidRequest(f"an archive keeps the name {name} for itself; load it by itself")
        if name in self.tensors:
            raise InvalidRequest(f"the name {name!r} is taken in this archive; keep one")
        self.tensors[name] = {"dtype": kind, "shape": shape, "data_offsets": (start, end)}

    def add_member(self, member: Member, start: int) -> int:
        """Gives its end."""
        if member.dtype not in KINDS:
            raise UnsupportedDtype(f"member {member.name!r}: a tensor cannot hold {member.dtype}")
        end = start + (member.body.size or 0)
        self.add(member.name, KINDS[member.dtype], member.shape, start, end)
        return end


def members_body(members: Sequence[Member]) -> Body:
    """They load in this order."""
    header, size = Header({}, []), 0
    for member in members:
        size = header.add_member(member, size)
        entry: dict[str, Any] = {"name": member.name}
        if member.layout:
            entry["layout"] = member.layout
        if member.quantization:
            entry["quantization"] = spelled(member.quantization)
        header.run.append(entry)
    return safetensors_body(header, [member.body for member in members])


def safetensors_body(header: Header, parts: Sequence[Body]) -> Body:
    fields: dict[str, object] = dict(header.tensors)
    if header.run:
        fields[_METADATA] = {_RUN_KEY: _compact({"version": 1, "tensors": header.run})}
    text = _compact(fields).encode()
    text += b" " * (-len(text) % 8)

    def write_to(sink: Sink) -> None:
        sink.write(len(text).to_bytes(8, "little") + text)
        for part in parts:
            part.write_to(sink)

    return Body(8 + len(text) + sum(part.size or 0 for part in parts), write_to)


def read_header(read: Callable[[int], bytes], file_name: str) -> Header:
    """Checks only what the client relies on. The service checks the rest."""
    start = read(8)
    if start == b"version ":
        raise BadFile(f"{file_name} is a Git LFS pointer; run git lfs pull")
    length = int.from_bytes(start, "little")
    try:
        tensors = json.loads(read(min(length, _MOST_HEADER_BYTES)), object_pairs_hook=_unique)
        run = json.loads((tensors.pop(_METADATA, None) or {}).get(_RUN_KEY, '{"tensors": []}'))
        for entry in tensors.values():
            first, last = entry["data_offsets"]
            if not (type(first) is type(last) is int and {"dtype", "shape"} <= entry.keys()):
                raise ValueError("a tensor needs a dtype, a shape and two offsets")
        return Header(tensors, list(run["tensors"]), 8 + length)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise BadFile(
            f"{file_name} has no sound .safetensors header ({error}); save or fetch it again"
        ) from None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("it has a name twice")
    return fields


def _compact(content: object) -> str:
    return json.dumps(content, separators=(",", ":"), check_circular=False)

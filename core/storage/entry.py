"""A registered tensor as the catalog keeps it. It never changes."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from core.definition import Padding
from core.dtypes import DTYPES, NAMES
from core.errors import InvalidRequest, quoted
from core.quantization import Quantization
from core.tensor import Shape, TensorInfo

MAX_NAME_LENGTH = 255


class Parent(NamedTuple):
    id: int
    name: str
    origin: Shape


@dataclass(frozen=True, slots=True)
class Entry:
    info: TensorInfo
    padding: Padding | None = None
    parent: Parent | None = None
    read_only: bool = False
    file: str = ""  # the buffer's, which sub-tensors share
    id: int = 0

    @property
    def name(self) -> str:
        return self.info.name

    def to_json(self) -> str:
        info, q = self.info, self.info.quantization
        geometry = info.shape, info.strides_bytes, info.offset_bytes, info.size_bytes
        quantization = q and (q.scales, q.zero_points, q.axis)
        fields = NAMES[info.dtype], *geometry, info.layout, quantization
        return json.dumps([*fields, self.padding, self.parent, self.read_only])

    @classmethod
    def from_row(cls, id: int, name: str, file: str, text: str) -> Entry:
        dtype, shape, strides, offset, size, layout, q, padding, parent, read_only = json.loads(
            text
        )
        quantization = q and Quantization(tuple(q[0]), tuple(q[1]), q[2])
        geometry = shared(*shape), shared(*strides), offset, size
        info = TensorInfo(DTYPES[dtype], *geometry, layout, quantization, name)
        padding = None if padding is None else tuple(map(tuple, padding))
        parent = parent and Parent(parent[0], parent[1], tuple(parent[2]))
        return cls(info, padding, parent, read_only, file, id)


class Versioned(NamedTuple):
    """A tensor at one moment. `version` is None if its file is damaged."""

    entry: Entry
    version: int | None
    created: bool = False


@lru_cache(maxsize=1024)
def shared(*numbers: int) -> Shape:
    """An archive's 100,000 tensors have few shapes between them."""
    return numbers


def check_name(name: str) -> str:
    if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()) or name in (".", ".."):
        raise InvalidRequest(
            f"a name is 1 to {MAX_NAME_LENGTH} printable characters, other than . and ..; "
            f"got {quoted(name)}"
        )
    return name

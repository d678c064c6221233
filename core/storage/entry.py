"""A registered tensor as the catalog keeps it, and as it stands at one moment."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

from core.definition import Padding
from core.dtypes import DTYPES, NAMES
from core.errors import InvalidRequest, quoted
from core.provenance import SourceObject
from core.quantization import Quantization
from core.tensor import Shape, TensorInfo

type State = Literal["empty", "ready", "torn", "damaged"]

MAX_NAME_LENGTH = 255


class Parent(NamedTuple):
    id: int
    name: str
    origin: Shape


@dataclass(frozen=True, slots=True)
class Entry:
    """What never changes while a tensor exists."""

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
        info = self.info
        fields = {
            "dtype": NAMES[info.dtype],
            "shape": info.shape,
            "strides": info.strides_bytes,
            "offset": info.offset_bytes,
            "size": info.size_bytes,
            "layout": info.layout,
            "quantization": info.quantization and info.quantization.to_fields(),
            "padding": self.padding,
            "parent": self.parent and self.parent._asdict(),
            "read_only": self.read_only,
        }
        return json.dumps({key: value for key, value in fields.items() if value is not None})

    @classmethod
    def from_row(cls, id: int, name: str, file: str, definition: str) -> Entry:
        fields = json.loads(definition)
        quantization = fields.get("quantization")
        info = TensorInfo(
            DTYPES[fields["dtype"]],
            shared(*fields["shape"]),
            shared(*fields["strides"]),
            fields["offset"],
            fields["size"],
            fields.get("layout"),
            quantization and Quantization.of(**quantization),
            name,
        )
        padding, parent = fields.get("padding"), fields.get("parent")
        if padding is not None:
            padding = tuple(map(tuple, padding))
        if parent is not None:
            parent = Parent(parent["id"], parent["name"], tuple(parent["origin"]))
        return cls(info, padding, parent, fields["read_only"], file, id)


class Stamp(NamedTuple):
    """Which tensor a result comes from, and which version of it."""

    id: int
    version: int


class LocatedStamp(NamedTuple):
    """A stamp, with where to look for a later version. It is far smaller than an entry."""

    id: int
    version: int
    file: str
    size_bytes: int

    @classmethod
    def of(cls, entry: Entry, version: int) -> LocatedStamp:
        return cls(entry.id, version, entry.file, entry.info.size_bytes)


class Row(NamedTuple):
    """An entry, with what a load may change. `source` holds only at `source_version`."""

    entry: Entry
    expires: float | None = None  # in seconds since 1970, as are all moments here
    source: SourceObject | None = None
    source_version: int | None = None


class Description(NamedTuple):
    """A tensor at one moment. `version` and `modified` are None if its file is damaged."""

    entry: Entry
    version: int | None
    state: State
    modified: float | None
    expires: float | None = None
    source: SourceObject | None = None
    created: bool = False  # by the write that this describes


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

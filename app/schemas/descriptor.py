"""The descriptor: a stored tensor as JSON."""

from datetime import UTC, datetime
from typing import Annotated, NotRequired, TypedDict, cast

from pydantic import Field

from core.definition import Padding
from core.dtypes import NAMES
from core.quantization import Rounding
from core.storage.entry import Description, State
from core.storage.folder import DataFolder
from core.tensor import Shape


class QuantizationFields(TypedDict):
    """`real = (q − zero_point) × scale`: one of each, or lists of both along `axis`."""

    scale: float | list[float]
    zero_point: int | list[int]
    axis: NotRequired[int]
    rounding: NotRequired[Annotated[Rounding, Field(description="Left out: `away`.")]]


class SourceFields(TypedDict):
    path: str
    etag: str


class Descriptor(TypedDict):
    name: str
    id: Annotated[int, Field(description="Rises with each registration, and is never used again.")]
    dtype: str
    shape: Shape
    layout: str | None
    padding: Padding | None
    parent: str | None
    origin: Shape | None
    quantization: QuantizationFields | None
    strides: Annotated[Shape, Field(description="In bytes.")]
    offset: Annotated[int, Field(description="Of the first element, in bytes.")]
    size: Annotated[int, Field(description="Of the buffer, in bytes.")]
    contiguous: bool
    read_only: Annotated[
        bool, Field(description="Elements may overlap, so only the buffer can be written.")
    ]
    version: Annotated[int | None, Field(description="0 until written; null if damaged.")]
    state: State
    modified: Annotated[datetime | None, Field(description="Of the last write, if there was one.")]
    expires: Annotated[datetime | None, Field(description="When `ttl` deletes it.")]
    source: Annotated[
        SourceFields | None, Field(description="The object under `--source` that it still holds.")
    ]
    path: Annotated[str, Field(description="The file that a process on this host can map.")]
    shm_key: Annotated[
        str | None, Field(description="Its POSIX shared-memory name, under `/dev/shm`.")
    ]


def descriptor(tensor: Description, folder: DataFolder) -> Descriptor:
    entry, info, source = tensor.entry, tensor.entry.info, tensor.source
    quantization = None if info.quantization is None else info.quantization.to_fields()
    return {
        "name": info.name,
        "id": entry.id,
        "dtype": NAMES[info.dtype],
        "shape": info.shape,
        "layout": info.layout,
        "padding": entry.padding,
        "parent": entry.parent and entry.parent.name,
        "origin": entry.parent and entry.parent.origin,
        "quantization": cast("QuantizationFields | None", quantization),
        "strides": info.strides_bytes,
        "offset": info.offset_bytes,
        "size": info.size_bytes,
        "contiguous": info.contiguous,
        "read_only": entry.read_only,
        "version": tensor.version,
        "state": tensor.state,
        "modified": moment(tensor.modified if tensor.version else None),
        "expires": moment(tensor.expires),
        "source": source and {"path": source.path, "etag": source.etag},
        "path": folder.buffer_path(entry.file),
        "shm_key": folder.shm_key(entry.file),
    }


def moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)

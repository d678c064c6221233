"""How the service describes a tensor."""

from collections.abc import Sequence
from typing import Literal, NotRequired, TypeAlias, TypedDict

Rounding: TypeAlias = Literal["away", "even"]  # of ties: TFLite's rule, or ONNX's and torch's


class Quantization(TypedDict):
    """`real = (q − zero_point) × scale`: one of each, or lists of both along `axis`."""

    scale: float | Sequence[float]
    zero_point: NotRequired[int | Sequence[int]]
    axis: NotRequired[int]
    rounding: NotRequired[Rounding]


class Source(TypedDict):
    path: str
    etag: str | None


class Descriptor(TypedDict):
    """`strides`, `offset` and `size` count bytes. `version` is None if the file is damaged."""

    name: str
    id: int
    dtype: str
    shape: list[int]
    layout: str | None
    padding: list[list[int]] | None
    parent: str | None
    origin: list[int] | None
    quantization: Quantization | None
    strides: list[int]
    offset: int
    size: int
    contiguous: bool
    read_only: bool
    version: int | None
    state: Literal["empty", "ready", "torn", "damaged"]
    modified: str | None
    expires: str | None
    source: Source | None
    path: str
    shm_key: str | None

"""What the service answers, as Python values: "NaN" is a float again, and an index a tuple."""

from collections.abc import Sequence
from typing import Any, NotRequired, Self, TypeAlias, TypedDict

from tensorside_client.http import Download

Number: TypeAlias = bool | int | float | complex
Position: TypeAlias = tuple[int, ...]

_NUMBERS = {"value", "expected"}


class Quantization(TypedDict):
    """`real = (q − zero_point) × scale`: one of each, or lists of both along `axis`."""

    scale: float | Sequence[float]
    zero_point: NotRequired[int | Sequence[int]]
    axis: NotRequired[int]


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
    path: str
    shm_key: str | None


class Record(dict[str, Any]):
    """A JSON object whose fields are attributes too."""

    def __init__(self, fields: dict[str, Any]) -> None:
        super().__init__({key: _field(key, value) for key, value in fields.items()})

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"this answer has no {name}; it has {', '.join(self)}")
        return self[name]


class Statistics(Record):
    """Extremes and moments are over the finite values. Positions are in the whole tensor."""

    count: int
    nan: int
    posinf: int
    neginf: int
    zeros: int
    min: float | None
    max: float | None
    mean: float | None
    std: float | None
    argmin: Position | None
    argmax: Position | None
    first_nonfinite: Position | None
    histogram: Record  # with bins=: edges, counts
    top: list[Record]  # with top=: index, value
    by: list[Record]  # with by=: the same figures
    version: int


class Comparison(Record):
    """True only if it is `close`, so that `assert tensor.compare(expected)` can fail."""

    close: bool
    count: int
    mismatches: int
    max_abs_error: float
    max_rel_error: float
    atol_needed: float
    cosine: float | None
    snr_db: float | None
    worst: Record  # index, value, expected
    version: int

    def __bool__(self) -> bool:
        return self.close


class Image(bytes):
    """A PNG file, which a notebook shows. `low` and `high` are the ends of its scale."""

    low: float
    high: float
    shrink: int
    version: int

    @classmethod
    def received(cls, download: Download) -> Self:
        header, image = download.header, cls(download.read())
        image.low, image.high = float(header("image-min")), float(header("image-max"))
        image.shrink, image.version = int(header("image-shrink")), int(header("tensor-version"))
        return image

    def _repr_png_(self) -> bytes:
        return bytes(self)

    def __repr__(self) -> str:
        return f"<Image: a PNG of {len(self)} bytes, from {self.low:g} to {self.high:g}>"

    __str__ = __repr__


def number(spelling: Any) -> Number:
    if isinstance(spelling, list):
        return complex(float(spelling[0]), float(spelling[1]))
    plain: Number = float(spelling) if isinstance(spelling, str) else spelling
    return plain


def spelled(value: Any) -> Any:
    """The other way: any value as strict JSON can hold it."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: spelled(item) for key, item in value.items()}
    if isinstance(value, complex):
        value = [value.real, value.imag]
    if isinstance(value, list | tuple):
        return [spelled(item) for item in value]
    if isinstance(value, float):
        return {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}.get(str(value), value)
    return value


def _field(key: str, value: Any) -> Any:
    if key in _NUMBERS or value in ("NaN", "Infinity", "-Infinity"):
        return number(value)
    if isinstance(value, dict):
        return Record(value)
    if not isinstance(value, list):
        return value
    if key == "index" or key.startswith(("arg", "first_")):
        return tuple(value)
    return [_field("", item) for item in value]

"""JSON answers, as the OpenAPI document describes them. Routes build them as plain dicts."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from app.schemas.bodies import QuantizationBody, Value

type Real = float | Literal["NaN", "Infinity", "-Infinity"]
type Index = list[int]


class Documented(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Problem(Documented):
    status: int
    title: str
    code: str = Field(description="Stable: for programs.")
    detail: str = Field(description="What was expected, what came, and the way out.")
    cause: str | None = Field(None, description="`detail` without its advice, if it has any.")
    hint: str | None = Field(None, description="That advice, with options and routes in braces.")


class Descriptor(Documented):
    name: str
    id: int = Field(description="Rises with each registration, and is never used again.")
    dtype: str
    shape: list[int]
    layout: str | None
    padding: list[list[int]] | None
    parent: str | None
    origin: Index | None
    quantization: QuantizationBody | None
    strides: list[int] = Field(description="In bytes.")
    offset: int = Field(description="Of the first element, in bytes.")
    size: int = Field(description="Of the buffer, in bytes.")
    contiguous: bool
    read_only: bool = Field(description="Elements may overlap, so only the buffer can be written.")
    version: int | None = Field(description="0 until written. In a list, null if it is damaged.")
    path: str = Field(description="The file that a process on this host can map.")
    shm_key: str | None = Field(description="Its POSIX shared-memory name, under `/dev/shm`.")


class Page(Documented):
    tensors: list[Descriptor]
    next: str | None = Field(description="Pass it as `after` for the next page.")


class Deleted(Documented):
    deleted: int


class SkippedMember(Documented):
    name: str
    detail: str


class Loaded(Documented):
    loaded: list[Descriptor]
    skipped: list[SkippedMember]


class Element(Documented):
    value: Value = Field(description="Exactly the stored value.")
    version: int


class Elements(Documented):
    values: list[Value]
    version: int


class Data(Documented):
    dtype: str
    shape: list[int]
    values: Any = Field(description="Nested lists of exact values.")
    version: int


class Histogram(Documented):
    edges: list[float]
    counts: list[int]


class Ranked(Documented):
    index: Index
    value: float


class Figures(Documented):
    """Extremes and moments are over the finite values. Indexes are into the whole tensor."""

    count: int
    nan: int
    posinf: int
    neginf: int
    zeros: int
    min: float | None
    max: float | None
    mean: Real | None
    std: Real | None
    argmin: Index | None
    argmax: Index | None
    first_nonfinite: Index | None
    first_nan: Index | None
    first_posinf: Index | None
    first_neginf: Index | None
    histogram: Histogram | None = None
    top: list[Ranked] | None = None


class Statistics(Figures):
    by: list[Figures] | None = None
    version: int


class Worst(Documented):
    index: Index
    value: Value
    expected: Value


class Comparison(Documented):
    close: bool
    count: int
    mismatches: int
    max_abs_error: Real
    max_rel_error: Real
    atol_needed: Real = Field(description="The least `atol` that passes with this `rtol`.")
    cosine: float | None = Field(description="Null if a side is all zeros or an error infinite.")
    snr_db: Real | None
    worst: Worst = Field(description="The largest absolute error.")
    version: int


class Colormaps(Documented):
    scales: dict[str, list[str]] = Field(description="Each map's colours, from low to high.")
    nan: str
    posinf: str
    neginf: str
    gap: str = Field(description="Between the channels of a sheet.")


class Health(Documented):
    status: Literal["ok"]

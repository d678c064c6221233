"""Queries and responses of statistics, comparisons and pictures."""

from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field

from app.png import Colormap
from app.schemas.bodies import Value
from app.schemas.queries import (
    AxisNames,
    BodyQuery,
    Dequantize,
    Finite,
    Layout,
    Options,
    Selecting,
    Waiting,
)
from app.schemas.responses import Documented
from core.inspection.tolerance import Tolerance

type Real = float | Literal["NaN", "Infinity", "-Infinity"]
type Index = list[int]

Other = Annotated[str | None, Field(alias="with", description="The tensor to compare with.")]
Bins = Annotated[int | None, Field(ge=1, examples=[8], description="Add a histogram.")]
Top = Annotated[int | None, Field(ge=1, description="Add this many largest values.")]
By = Annotated[
    str | None,
    Field(description="Add the same figures for each position on this axis: `c`, or its number."),
]


class Tolerances(Options):
    rtol: Finite | None = Field(
        None, ge=0, description="As in `np.isclose`. By default 1e-5, and 0 between integers."
    )
    atol: Finite | None = Field(
        None,
        ge=0,
        description="As in `np.isclose`. By default 1e-8, less for tiny values, and 0 between "
        "integers.",
    )
    min_snr: Finite | None = Field(
        None, description="Instead of those two: close means at least this SNR, in dB."
    )

    @cached_property
    def tolerance(self) -> Tolerance:
        return Tolerance(self.rtol, self.atol, self.min_snr)


class StatsQuery(Waiting, Selecting):
    layout: AxisNames = None
    dequantize: Dequantize = False
    bins: Bins = None
    top: Top = Field(None, examples=[3])
    by: By = None


class CompareQuery(Tolerances, BodyQuery, Selecting):
    other: Other = None
    layout: Layout | None = Field(
        None, description="The order of the file's axes; it also names those of a tensor with none."
    )
    by: By = None
    dequantize: bool = Field(False, description="No effect: quantized sides always are.")


class ImageQuery(Waiting, Selecting):
    layout: AxisNames = None
    dequantize: Dequantize = False
    other: Other = Field(None, description="Draw the absolute error against this tensor.")
    by: str | None = Field(
        None, description="The axis of the channels: a letter, or its number. By default, C."
    )
    rgb: bool = Field(False, description="Draw three channels as colour.")
    colormap: Colormap = Field("viridis", description="For finite values.")
    vmin: Finite | None = Field(None, description="The scale's low end; by default the minimum.")
    vmax: Finite | None = Field(None, description="The scale's high end; by default the maximum.")
    size: int | None = Field(None, ge=1, description="Shrink until no side has more pixels.")
    percentile: Finite | None = Field(
        None, gt=50, le=100, description="With 99, the scale runs from the 1st to the 99th."
    )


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


class Errors(Documented):
    close: bool
    count: int
    mismatches: int
    max_abs_error: Real
    max_rel_error: Real
    atol_needed: Real = Field(description="The least `atol` that passes with this `rtol`.")
    cosine: float | None = Field(description="Null if a side is all zeros or an error infinite.")
    snr_db: Real
    worst: Worst | None = Field(description="The largest absolute error. Null for no elements.")


class Comparison(Errors):
    by: list[Errors] | None = None
    version: int


class Colormaps(Documented):
    scales: dict[str, list[str]] = Field(description="Each map's colours, from low to high.")
    nan: str
    posinf: str
    neginf: str
    gap: str = Field(description="Between the channels of a sheet.")

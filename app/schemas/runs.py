"""Queries, bodies and responses about whole runs."""

from pydantic import Field

from app.schemas.bodies import Strict
from app.schemas.inspection import Bins, Errors, Figures, Tolerances, Top
from app.schemas.queries import Choosing, Layout
from app.schemas.responses import Documented
from core.operations.run_comparison import Match


class RunQuery(Choosing):
    layout: Layout | None = Field(
        None, description="Names the axes of the tensors of its rank that have no layout."
    )


class RunStatsQuery(RunQuery):
    prefix: str = Field("", examples=["model/"], description="What the names start with.")
    dequantize: bool = Field(False, description="Take quantized tensors by their real values.")
    bins: Bins = None
    top: Top = None


class RunCompareQuery(Tolerances, RunQuery):
    prefix: str = Field(min_length=1, examples=["model/"], description="The run to check.")
    other: str = Field(
        alias="with", min_length=1, examples=["model/"], description="The expected run's prefix."
    )
    match: Match = Field("names", description="`values` pairs tensors whose names differ.")
    common: bool = Field(False, description="Allow names that are in only one of the runs.")


class PairMap(Strict):
    pairs: dict[str, str] | None = Field(
        None, description="Just these are compared. Names are without their prefixes."
    )


class Fault(Documented):
    code: str
    detail: str
    cause: str | None = None
    hint: str | None = None


class Named(Documented):
    name: str
    dtype: str
    shape: list[int]
    layout: str | None


class TensorFigures(Figures, Named):
    id: int
    version: int
    dequantized: bool | None = Field(None, description="Only for a quantized tensor.")


class UnreadableTensor(Named):
    error: Fault


class RunStatistics(Documented):
    tensors: list[TensorFigures | UnreadableTensor]
    first_nonfinite: str | None = Field(description="The first tensor with a NaN or an infinity.")


class ComparedPair(Errors, Named):
    other: str = Field(alias="with")
    version: int
    with_version: int


class FailedPair(Documented):
    name: str
    other: str = Field(alias="with")
    close: bool
    error: Fault


class Suspect(Documented):
    name: str
    reason: str


class RunComparison(Documented):
    close: bool
    pairs: list[ComparedPair | FailedPair]
    first: str | None = Field(description="The first pair that is not close.")
    largest_drop: str | None = Field(description="Where the SNR falls most from the pair before.")
    only: list[str] = Field(description="Unpaired, under `prefix`.")
    only_with: list[str] = Field(description="Unpaired, under `with`.")
    suspects: list[Suspect] = Field(description="Unpaired tensors that fail `match=values`.")

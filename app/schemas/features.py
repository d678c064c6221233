"""The queries and bodies of gather, scatter and reduce."""

from typing import Annotated, Any, Literal

from pydantic import Field, RootModel, WithJsonSchema

from app.schemas.bodies import Natural, Strict
from app.schemas.queries import (
    AxisNames,
    Cast,
    Dequantize,
    Layout,
    Selecting,
    SmallFloats,
    WriteOptions,
)
from core.features.points import Outside
from core.features.reduction import Op
from core.formats.bodies import Format


class AtPoints(Selecting):
    axes: str = Field(
        "0", examples=["hw"], description="What the points' columns are: letters, or as `1,2`."
    )
    n: str | None = Field(
        None, examples=["0"], description="A selection narrows the axes that the points leave."
    )
    layout: AxisNames = None


class GatherQuery(AtPoints):
    interpolate: Literal["linear"] | None = Field(
        None, description="Allows fractions; whole numbers are the elements' centres."
    )
    outside: Outside | None = Field(
        None, description="For a point beyond the tensor; by default it is `out_of_bounds`."
    )
    format: Format | None = Field(None, description="The response's; by default, the body's.")
    dequantize: Dequantize = False


class ScatterQuery(WriteOptions, SmallFloats, AtPoints):
    cast: Cast = False
    quantize: bool = Field(False, description="Quantize floats into a quantized tensor.")


class ReduceQuery(Selecting):
    op: Op = Field(examples=["mean"], description="`argmax` takes one axis.")
    over: str | None = Field(
        None, examples=["hw"], description="Letters, or numbers as `1,2`; by default, all axes."
    )
    layout: Layout | None = Field(
        None,
        description="The order of the response's axes; or their names, if the tensor has none.",
    )
    format: Format = Field(
        "npy", examples=["json"], description="`raw` is the `.npy` without its header."
    )
    dequantize: bool = Field(False, description="No effect: a quantized tensor always is.")


class Coordinates(RootModel[list[float] | list[list[float]]]):
    """A row for each point. They are integers, unless the gather interpolates."""


class Rows(Strict):
    index: list[Natural] | list[list[Natural]] = Field(description="The points, as in a gather.")
    values: Annotated[Any, WithJsonSchema({"type": "array", "items": {}})] = Field(
        description="Nested lists of shape (points, the other axes), converted as with `cast`."
    )

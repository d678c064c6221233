"""JSON bodies."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, WithJsonSchema, WrapValidator
from pydantic_core import PydanticCustomError

from core.limits import MAX_RANK
from core.quantization import Rounding

_REAL = {"anyOf": [{"type": "number"}, {"enum": ["NaN", "Infinity", "-Infinity"]}]}
_COMPLEX = {"type": "array", "items": _REAL, "minItems": 2, "maxItems": 2}

# `core.values.element` checks it, against the tensor's dtype.
Value = Annotated[Any, WithJsonSchema({"anyOf": [_REAL, {"type": "boolean"}, _COMPLEX]})]
Natural = Annotated[int, Field(ge=0, lt=2**128)]
PerAxis = Annotated[list[Natural], Field(max_length=MAX_RANK, fail_fast=True)]
Pairs = Annotated[list[PerAxis], Field(max_length=MAX_RANK, fail_fast=True)]


def _expecting(forms: str) -> WrapValidator:
    """Of a field with several forms, pydantic would name only the first."""

    def validate(value: object, check: Callable[[object], object]) -> object:
        try:
            return check(value)
        except ValidationError:
            raise PydanticCustomError("form", "Expected {forms}", {"forms": forms}) from None

    return WrapValidator(validate)


_PADDING = _expecting('[before, after] for each axis, neither one negative, or "auto"')
_QUANTIZATION = _expecting(
    'a scale and an integer zero_point, or lists of both with an axis; rounding is "away" or "even"'
)


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


class QuantizationBody(Strict):
    """`real = (q − zero_point) × scale`: one of each, or lists of both along `axis`."""

    scale: float | Annotated[list[float], Field(fail_fast=True)]
    zero_point: int | Annotated[list[int], Field(fail_fast=True)] | None = None
    axis: int | None = None
    rounding: Rounding = Field("away", description="Of ties: `even` as in ONNX and PyTorch.")


class Registration(Strict):
    """Lists are in NumPy's axis order, slowest first."""

    dtype: str | None = Field(
        None,
        description="`bool`, `int8`…`uint64`, `float16/32/64`, `complex64/128`, `bfloat16`, "
        "a float8 type such as `float8_e4m3fn`; or as `<f4` or `FP32`. A sub-tensor needs none.",
    )
    shape: PerAxis
    layout: str | None = Field(
        None,
        description="A letter for each axis. Left out: `NHWC` at rank 4, `HWC` at rank 3. "
        "Null: none.",
    )
    padding: Annotated[Pairs | Literal["auto"] | None, _PADDING] = Field(
        None, description="`[before, after]` elements for each axis, or Compute Library's `auto`."
    )
    strides: PerAxis | None = Field(None, description="In bytes, instead of padding; 0 broadcasts.")
    offset: Natural | None = Field(None, description="Of the first element, in bytes.")
    size: Natural | None = Field(None, description="Of the buffer, in bytes.")
    parent: str | None = Field(None, description="Makes a sub-tensor: a box in this tensor.")
    origin: PerAxis | None = Field(None, description="The box's first element in the parent.")
    quantization: Annotated[QuantizationBody | None, _QUANTIZATION] = None
    fill: Value | None = Field(None, description="A first write: the whole buffer, padding too.")


class NewValue(Strict):
    value: Value = Field(description="Converted as with `cast`.")


class Points(Strict):
    """A list of coordinates for each axis letter, or `index`. A single number repeats."""

    model_config = ConfigDict(
        json_schema_extra={"patternProperties": {"^[A-Za-z]$": {"type": ["array", "integer"]}}}
    )

    n: list[Natural] | Natural = 0
    h: list[Natural] | Natural = Field(default_factory=list)
    w: list[Natural] | Natural = Field(default_factory=list)
    c: list[Natural] | Natural = Field(default_factory=list)
    index: list[list[Natural]] = Field(
        default_factory=list, description="One row for each point, in the tensor's own order."
    )

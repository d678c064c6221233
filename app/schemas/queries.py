"""Query parameters. A field's example is what Swagger UI fills in."""

from functools import cached_property
from typing import Annotated, ClassVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from core.dtypes import Dtype, parse_dtype
from core.errors import InvalidRequest
from core.formats.bodies import BodyOptions, Format, parse_shape
from core.layout import parse_layout
from core.precondition import ALWAYS, Precondition
from core.quantization import Quantization, Rounding
from core.storage.catalog import Order

Layout = Annotated[
    str, AfterValidator(parse_layout), Field(json_schema_extra={"pattern": "^[A-Za-z]+$"})
]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Ttl = Annotated[
    float | None,
    Field(
        gt=0, le=1e9, description="Delete the tensor, with its sub-tensors, after these seconds."
    ),
]
Dequantize = Annotated[bool, Field(description="Give `(q − zero_point) × scale` as float32.")]
AxisNames = Annotated[
    Layout | None, Field(description="Names the axes, if the tensor has no layout of its own.")
]
Cast = Annotated[
    bool,
    Field(description="Convert to the tensor's dtype, refusing values that would not survive."),
]
Replace = Annotated[bool, Field(description="Register the name anew if the file does not fit.")]

_SPAN = "An integer or `start:stop:step`; left out, the whole axis."


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    # Whether the route chooses elements. Those parameters become `request.selection`, since
    # any letter may name an axis; the fields for them here are for the document alone.
    selects: ClassVar[bool] = False

    @cached_property
    def precondition(self) -> Precondition:
        return ALWAYS

    @cached_property
    def awaits_more(self) -> bool:
        """Whether the request needs something from outside: a later version, or the source."""
        return getattr(self, "waits", False) or getattr(self, "source", None) is not None


class TensorOptions(Options):
    """Of any request about one tensor."""

    if_id: int | None = Field(
        None, ge=0, description="Only if the name still stands for this tensor; else `conflict`."
    )

    @cached_property
    def precondition(self) -> Precondition:
        return ALWAYS if self.if_id is None else Precondition(id=self.if_id)


class WriteOptions(TensorOptions):
    if_version: int | None = Field(
        None, ge=0, description="Only on top of this version; else `conflict`."
    )

    @cached_property
    def precondition(self) -> Precondition:
        return Precondition(version=self.if_version, id=self.if_id)


class Waiting(TensorOptions):
    """Of a read that can wait for a write. The route class does the waiting."""

    after_version: int | None = Field(
        None, ge=0, description="Respond once the version is above this; 0 also awaits a new name."
    )
    wait: float | None = Field(
        None, ge=0, le=300, description="Seconds until `after_version` gives 304; by default 30."
    )

    @cached_property
    def waits(self) -> bool:
        return self.after_version is not None or self.wait is not None

    @property
    def wait_seconds(self) -> float:
        return 30 if self.wait is None else self.wait


class Choosing(Options):
    selects = True

    n: str | None = Field(None, description=f"{_SPAN} Any letter of the layout works like these.")
    h: str | None = Field(None, description=_SPAN)
    w: str | None = Field(None, description=_SPAN)
    c: str | None = Field(None, description=_SPAN)
    index: str | None = Field(
        None, description="Instead of letters: NumPy's basic indexing, as in `0,::-1,...,-1`."
    )


class Selecting(Choosing, TensorOptions):
    """Of a request about a part of one tensor."""


class Pointing(TensorOptions):
    selects = True

    n: int | None = Field(None, ge=0, examples=[0], description="The image; 0 if left out.")
    h: int | None = Field(None, ge=0, examples=[3], description="The row.")
    w: int | None = Field(None, ge=0, examples=[4], description="The column.")
    c: int | None = Field(
        None, ge=0, examples=[5], description="The channel. Any letter of the layout works."
    )
    index: str | None = Field(
        None, description="Instead of letters: a position in the tensor's own order, as `0,3,4,5`."
    )
    layout: AxisNames = None


class SmallFloats(Options):
    dtype: str | None = Field(
        None,
        description="What a `V2` or `V1` file holds: `bfloat16`, `float8_e4m3fn` or `float8_e5m2`.",
    )

    @property
    def stated_dtype(self) -> Dtype | None:
        return None if self.dtype is None else parse_dtype(self.dtype)


class BodyQuery(SmallFloats):
    """Of a request whose body is one array."""

    format: Format = Field(
        "npy",
        description="The body's: `raw` is C order and little-endian; `json` is nested lists, or "
        "the object that a read gives.",
    )
    dtype: str | None = Field(
        None,
        description="What raw bytes or JSON hold; by default, the tensor's dtype. "
        "Also what a `V2` or `V1` file holds: `bfloat16`, or a float8 type.",
    )
    shape: str | None = Field(
        None, description="Of raw bytes, as `1,224,224,3`; by default, that of the selected part."
    )
    scale: Finite | None = Field(
        None, gt=0, description="The quantization of an integer body, or of a new name."
    )
    zero_point: int | None = Field(None, description="Goes with `scale`; 0 if left out.")
    rounding: Rounding | None = Field(None, description="Goes with `scale`; `away` if left out.")

    @cached_property
    def body(self) -> BodyOptions:
        shape = None if self.shape is None else parse_shape(self.shape)
        return BodyOptions(self.format, shape, big_endian=(self.dtype or "").startswith(">"))

    @cached_property
    def quantization(self) -> Quantization | None:
        if self.scale is not None:
            return Quantization.of(self.scale, self.zero_point, None, self.rounding or "away")
        if self.zero_point is not None or self.rounding is not None:
            raise InvalidRequest("a quantization needs a scale", "give {scale=} too")
        return None


class ListQuery(Options):
    prefix: str = Field("", description="Only names that start with this.")
    order: Order = Field("name", description="`loaded` is the order of first registration.")
    after: str = Field("", description="The `next` of the page before.")
    limit: int = Field(1000, ge=1, description="Tensors on a page; never more than 1,000 come.")


class RegisterQuery(TensorOptions):
    ttl: Ttl = None


class PrefixQuery(Options):
    prefix: str = Field(min_length=1, examples=["model/"], description="What the names start with.")


class EventsQuery(Options):
    prefix: str = Field("", max_length=255, description="Only names that start with this.")


class LoadQuery(WriteOptions, BodyQuery, Selecting):
    layout: Layout | None = Field(
        None,
        description="The order of the *file's* axes; by default the tensor's. A new name takes it.",
    )
    cast: Cast = False
    quantize: bool = Field(False, description="Quantize floats into a quantized tensor.")
    replace: Replace = False
    ttl: Ttl = None
    source: str | None = Field(None, description="In place of a body: a file under `--source`.")


class ArchiveQuery(SmallFloats):
    prefix: str = Field("", examples=["model/"], description="Goes before each member's name.")
    layout: Layout | None = Field(None, description="The order of the axes of members of its rank.")
    cast: Cast = False
    replace: Replace = False
    prune: bool = Field(
        False, description="The prefix, which must end in `/`, comes to hold only these tensors."
    )
    ttl: Ttl = None
    source: str | None = Field(
        None,
        description="In place of a body: an archive, a checkpoint or a folder under `--source`.",
    )


class SnapshotQuery(Options):
    prefix: str = Field(
        "", examples=["model/"], description="What the names start with; members go without it."
    )


class DataQuery(Waiting, Selecting):
    c: str | None = Field(None, examples=["5"], description=_SPAN)
    layout: Layout | None = Field(
        None,
        description="The order of the response's axes; or their names, if the tensor has none.",
    )
    format: Format = Field(
        "npy", examples=["json"], description="`raw` is the `.npy` without its header."
    )
    dequantize: Dequantize = False


class PointQuery(Waiting, Pointing):
    dequantize: Dequantize = False


class WritePointQuery(WriteOptions, Pointing):
    pass


class PointsQuery(TensorOptions):
    axes: str | None = Field(
        None, description="The axes of the points' columns, as `hwc`; by default, the stored order."
    )
    layout: AxisNames = None
    dequantize: Dequantize = False

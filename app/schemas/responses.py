"""JSON responses, as the OpenAPI document describes them. Routes build them as plain dicts."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from app.access.tokens import Permission
from app.schemas.bodies import Value
from app.schemas.descriptor import Descriptor
from app.schemas.source import SourceStatus
from core.storage.entry import State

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


class Health(Documented):
    status: Literal["ok"]


class Status(Documented):
    release: str
    access: Permission = Field(description="What this request's token may do.")
    tensors: dict[State, int] = Field(description="How many are in each state.")
    used_bytes: int = Field(description="By all buffers.")
    free_bytes: int = Field(description="For more, on the file system and within `--capacity`.")
    capacity_bytes: int | None
    source: SourceStatus | None = Field(description="How `--source` stands, if there is one.")

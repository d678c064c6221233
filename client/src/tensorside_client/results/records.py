"""JSON as Python values, and back: "NaN" is a float again, and an index a tuple."""

from collections.abc import Mapping
from typing import Any, TypeAlias

Number: TypeAlias = bool | int | float | complex
Position: TypeAlias = tuple[int, ...]

_ELEMENTS = {"value", "expected"}
_NON_FINITE = ("NaN", "Infinity", "-Infinity")
_NAMES = {"name", "with", "first", "first_nonfinite", "largest_drop", "only", "only_with", "path"}


class Record(dict[str, Any]):
    """A JSON object whose fields are attributes too."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        super().__init__({key: _field(key, value) for key, value in fields.items()})

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"this result has no {name}; it has {', '.join(self)}")
        return self[name]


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
    if isinstance(value, list):
        if key == "index" or key.startswith(("arg", "first_")):
            return tuple(value)
        return number(value) if key in _ELEMENTS else [_field(key, item) for item in value]
    if isinstance(value, dict):
        return Record(value)
    return float(value) if value in _NON_FINITE and key not in _NAMES else value

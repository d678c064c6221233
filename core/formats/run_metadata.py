"""What a .safetensors file cannot say of a run: its order, layouts and quantization.

`__metadata__["tensorside"]` is a string that holds JSON. Its list is in the run's order.

    {"version": 1, "tensors": [{"name": "conv1", "layout": "NHWC"},
                               {"name": "fc", "quantization": {"scale": 0.5, "zero_point": 3}}]}

Unknown keys are ignored, and so is a name that the file does not hold.
"""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from core.errors import BadFile, InvalidRequest, quoted
from core.formats.member import used_up
from core.layout import parse_layout
from core.quantization import Quantization
from core.tensor import TensorInfo

KEY = "tensorside"

_VERSION = 1
_FIELD = f'__metadata__["{KEY}"]'


class Annotation(NamedTuple):
    position: str  # a sort key
    layout: str | None = None
    quantization: Quantization | None = None


def format_entry(name: str, info: TensorInfo) -> str:
    entry: dict[str, object] = {"name": name}
    if info.layout:
        entry["layout"] = info.layout
    if info.quantization:
        entry["quantization"] = info.quantization.to_fields()
    return json.dumps(entry, separators=(",", ":"))


def format_metadata(entries: Iterable[str]) -> str:
    return f'{{"version":{_VERSION},"tensors":[{",".join(entries)}]}}'


def parse_metadata(text: object) -> dict[str, Annotation]:
    try:
        match json.loads(text) if isinstance(text, str) else None:
            case {"version": version} if version != _VERSION:
                raise BadFile(f"{_FIELD} has version {quoted(version)}; upgrade tensorside")
            case {"version": _, "tensors": list(entries)}:
                return _annotations(entries)
    except (ValueError, RecursionError) as error:
        raise BadFile(f"{_FIELD} is not JSON: {error}") from None
    raise BadFile(f"{_FIELD} must be a string of JSON, with a version and a list of tensors")


def _annotations(entries: list[Any]) -> dict[str, Annotation]:
    annotations: dict[str, Annotation] = {}
    for position, entry in enumerate(used_up(entries)):
        name = entry.get("name") if isinstance(entry, dict) else None
        if not isinstance(name, str) or name in annotations:
            raise BadFile(f"each tensor in {_FIELD} needs a name of its own; got {quoted(entry)}")
        try:
            layout, quantization = _layout(entry.get("layout")), entry.get("quantization")
            annotations[name] = Annotation(_key(position), layout, _quantization(quantization))
        except InvalidRequest as error:
            raise BadFile(f"{quoted(name, 300)} in {_FIELD}: {error.cause}") from None
    return annotations


def _key(position: int) -> str:
    """It sorts before any name, so tensors that the list leaves out come last."""
    return f"\0{position:012}"


def _layout(layout: object) -> str | None:
    if layout is None:
        return None
    if not isinstance(layout, str):
        raise InvalidRequest(f"a layout is a string; got {quoted(layout)}")
    return parse_layout(layout)


def _quantization(fields: Any) -> Quantization | None:
    if fields is None:
        return None
    if isinstance(fields, dict):
        scale: Any = fields.get("scale")
        zero_point, axis = fields.get("zero_point"), fields.get("axis")
        if (
            _types(scale) <= {int, float}
            and (zero_point is None or _types(zero_point) <= {int})
            and (axis is None or type(axis) is int)
        ):
            return Quantization.of(scale, zero_point, axis, fields.get("rounding", "away"))
    raise InvalidRequest(
        f"a quantization has numbers as scale, and integers as zero_point and axis; "
        f"got {quoted(fields)}"
    )


def _types(values: object) -> set[type]:
    return set(map(type, values)) if isinstance(values, list) else {type(values)}

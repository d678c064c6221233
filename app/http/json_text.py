"""JSON in and out, without ever changing a number."""

import io
import json
import math
from decimal import Decimal
from typing import Any

import numpy as np
import orjson

from core.dtypes import Array, widened
from core.errors import InvalidRequest, ValueOutOfRange, quoted
from core.formats.stream import Stream
from core.limits import MAX_RANK, Limits, check_limit
from core.memory import reserve_memory
from core.tensor import Shape
from core.values import Rounded

_VALUES_AT_ONCE = 16_384
_LISTS_A_VALUE = 4
_PARSED_BYTES_A_BYTE = 16
_TEXT_BYTES_A_VALUE = 64  # some 20 characters, in up to three copies
_NON_FINITE = np.array([b'"NaN"', b'"Infinity"', b'"-Infinity"'], object)


def read_json(stream: Stream, limits: Limits) -> Any:
    """Under any content type, since `curl -d` sends a form's."""
    way_out = "send points as a .npy, or raise {max_json_bytes}"
    check_limit(stream.size or 0, limits.json_bytes, "bytes of JSON", way_out)
    text = stream.read(limits.json_bytes + 1 if stream.size is None else stream.size)
    check_limit(len(text), limits.json_bytes, "or more bytes of JSON", way_out)
    parts = text.count(b"[") + text.count(b"{") + text.count(b'"')  # each becomes a Python object
    check_limit(parts - 128, limits.json_values, "lists and strings in JSON", "send a .npy")
    reserve_memory(len(text) * _PARSED_BYTES_A_BYTE)
    try:
        return json.loads(text, object_pairs_hook=_unrepeated, parse_float=_finite)
    except (ValueError, RecursionError) as error:
        fault = f"not JSON ({error}): {quoted(text, 40)}" if text.strip() else "empty"
        raise InvalidRequest(f"expected a JSON object, but the body is {fault}") from None


def check_json_values(shape: Shape, limits: Limits, way_out: str) -> None:
    lists_or_values = math.prod(shape[: shape.index(0)] if 0 in shape else shape)
    check_limit(lists_or_values, limits.json_values, "values in a JSON answer", way_out)
    lists = sum(math.prod(shape[:depth]) for depth in range(len(shape)))
    check_limit(lists, _LISTS_A_VALUE * limits.json_values + MAX_RANK, "nested lists", way_out)
    reserve_memory(lists_or_values * _TEXT_BYTES_A_VALUE)


def json_values(array: Array) -> orjson.Fragment:
    """Nested lists of the exact values, spelled as `core.values.spelled` does."""
    out = io.BytesIO()
    _write_values(out, array)
    return orjson.Fragment(out.getvalue())


def _write_values(out: io.BytesIO, array: Array) -> None:
    """In pieces, since orjson keeps a node for each inner list, and keeps the GIL."""
    if array.size <= _VALUES_AT_ONCE:
        out.write(_text(array))
        return
    rows = _VALUES_AT_ONCE // array[0].size
    for start in range(0, len(array), rows or 1):
        out.write(b"," if start else b"[")
        if rows:
            out.write(_text(array[start : start + rows])[1:-1])
        else:
            _write_values(out, array[start])
    out.write(b"]")


def _text(array: Array) -> bytes:
    if not array.size:
        return orjson.dumps(array.tolist())
    values = widened(array.reshape(-1)).reshape(1, *array.shape)  # orjson takes no 0-d array
    if array.dtype.kind == "c":
        values = np.stack([values.real, values.imag], axis=-1)
    # orjson would write float32 0.1 as 0.1, which is another number.
    exact = {"b": np.bool_, "i": None, "u": None}.get(array.dtype.kind, np.float64)
    with np.errstate(invalid="ignore"):
        values = np.ascontiguousarray(values, exact)
    text = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
    if exact is np.float64 and len(odd := values[~np.isfinite(values)]):  # written as null
        text = text.replace(b"null", b"%b") % tuple(_NON_FINITE[(odd > 0) + 2 * (odd < 0)])
    return text


def _unrepeated(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise InvalidRequest(f"the JSON field {quoted(key)} is given twice; give it once")
        fields[key] = value
    return fields


def _finite(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueOutOfRange(f'{quoted(text)} is too large for any float; infinity is "Infinity"')
    return Rounded(number) if 2**53 <= abs(number) <= 2**64 and Decimal(text) != number else number

"""Parsing JSON without ever changing a number."""

import json
import math
from decimal import Decimal
from typing import Any

from core.errors import InvalidRequest, ValueOutOfRange, quoted
from core.formats.stream import Stream
from core.limits import Limits, check_limit
from core.memory import reserve_memory
from core.values import Rounded

QUICK_JSON_BYTES = 16 << 10  # parsed in a millisecond or two

_PARSED_BYTES_A_BYTE = 16
_SPARE = 128  # for the fields around the values


def read_json(stream: Stream, limits: Limits, expected: str = "a JSON object") -> Any:
    return _parsed(_read_text(stream, limits), expected)


def read_json_arrays(stream: Stream, limits: Limits, expected: str) -> Any:
    """For JSON that may hold nothing but floats, each of which takes more memory than its text."""
    text, way_out = _read_text(stream, limits), "send a .npy, or raise {max_json_values}"
    check_limit(text.count(b",") - _SPARE, limits.json_values, "values in JSON", way_out)
    check_limit(text.count(b"[") - _SPARE, limits.json_values // 4, "lists in JSON", way_out)
    return _parsed(text, expected)


def _read_text(stream: Stream, limits: Limits) -> bytes:
    way_out = "send arrays as .npy, or raise {max_json_bytes}"
    check_limit(stream.size or 0, limits.json_bytes, "bytes of JSON", way_out)
    text = stream.read(limits.json_bytes + 1 if stream.size is None else stream.size)
    check_limit(len(text), limits.json_bytes, "or more bytes of JSON", way_out)
    parts = text.count(b"[") + text.count(b"{") + text.count(b'"')  # each becomes a Python object
    check_limit(parts - _SPARE, limits.json_values, "lists and strings in JSON", "send a .npy")
    return text


def _parsed(text: bytes, expected: str) -> Any:
    reserve_memory(len(text) * _PARSED_BYTES_A_BYTE)
    try:
        return json.loads(text, object_pairs_hook=_unrepeated, parse_float=_finite)
    except (ValueError, RecursionError) as error:
        fault = f"not JSON ({error}): {quoted(text, 40)}" if text.strip() else "empty"
        raise InvalidRequest(f"expected {expected}, but the body is {fault}") from None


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

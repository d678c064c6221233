"""Arrays as JSON, without ever changing a number."""

import io
import math

import numpy as np
import orjson

from core.dtypes import Array, widened
from core.limits import MAX_RANK, Limits, check_limit
from core.memory import reserve_memory
from core.tensor import Shape

_VALUES_AT_ONCE = 16_384
_LISTS_A_VALUE = 4
_TEXT_BYTES_A_VALUE = 64  # some 20 characters, in up to three copies
_NON_FINITE = np.array([b'"NaN"', b'"Infinity"', b'"-Infinity"'], object)


def check_json_values(shape: Shape, limits: Limits, way_out: str) -> None:
    lists_or_values = math.prod(shape[: shape.index(0)] if 0 in shape else shape)
    check_limit(lists_or_values, limits.json_values, "values in a JSON response", way_out)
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

"""Python objects as arrays. What an array cannot hold exactly is refused.

`np.asarray` alone drops masks, turns missing values into NaN, and rounds large integers
that stand beside a float.
"""

import sys
from array import array as standard_array
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from tensorside_client.arrays import Array, Values
from tensorside_client.dtypes import SMALL_FLOATS
from tensorside_client.errors import InvalidRequest, ShapeMismatch, UnsupportedDtype

_PYTHON_NUMBERS = {bool, int, float, complex}
_NOT_NESTED = (str, bytes, bytearray, memoryview, standard_array)
_MOST_AXES = 32
_EXACT_FLOATS = 2.0**53  # from here on, float64 lacks some integers


def as_values(data: Any) -> Values:
    if type(data) is np.ndarray:
        return _from_array(data)
    if is_torch_tensor(data):
        from tensorside_client.pytorch import from_torch

        return from_torch(data)
    if _is_nested(type(data)):
        return _from_nested(data)
    if hasattr(data, "columns") and hasattr(data, "shape") and not isinstance(data, np.ndarray):
        return _from_table(data)
    _check_nothing_is_dropped(data)
    array = np.asarray(data)
    if array.dtype.kind in "fc" and _holds_no_floats(data):
        raise InvalidRequest(
            f"this {type(data).__name__} holds {data.dtype}, but gives NumPy {array.dtype}; "
            "fill its missing values, and convert it yourself"
        )
    if array.dtype == object and not isinstance(data, np.ndarray):
        raise _not_numbers(data)
    return _from_array(array)


def as_numbers(data: Any) -> Array:
    """For coordinates and masks. An empty list has no dtype of its own, and counts as integers."""
    array, small_float = as_values(data)
    if small_float:
        raise UnsupportedDtype(f"coordinates cannot be {small_float}; convert them to float32")
    return array if array.size or hasattr(data, "dtype") else array.astype(np.int64)


def is_handle(data: object) -> bool:
    return isinstance(getattr(data, "descriptor", None), dict)


def is_torch_tensor(data: object) -> bool:
    """Without importing torch: whoever has a tensor has imported it."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(data, torch.Tensor)


def _from_array(array: Array) -> Values:
    dtype = array.dtype
    if dtype.type.__module__ == "numpy" and dtype.kind in "biufcV" and dtype.names is None:
        return Values(array)
    # Any other type of ml_dtypes would travel as void too, and be taken for one of these.
    if dtype.name in SMALL_FLOATS and dtype.isnative:
        return Values(array.view(f"V{dtype.itemsize}"), dtype.name)
    raise UnsupportedDtype(
        f"a tensor cannot hold {dtype}; convert the array to a numeric dtype of NumPy's, "
        f"or to one of {', '.join(SMALL_FLOATS)}"
    )


def _check_nothing_is_dropped(data: Any) -> None:
    kind = type(data).__name__
    if isinstance(data, np.ndarray) and hasattr(data, "mask"):
        raise InvalidRequest("a masked array would lose its mask; send array.filled(VALUE)")
    if is_handle(data) and data.refresh().descriptor["quantization"]:
        raise InvalidRequest(
            f"{data.name} would lose its scale; send its read() or read(dequantize=True)"
        )
    nulls = hasattr(type(data), "null_count") and data.null_count
    if nulls() if callable(nulls) else nulls:  # Arrow's is a number, and Polars' a method
        raise InvalidRequest(f"this {kind} has missing values, which would become NaN; fill them")


def _holds_no_floats(data: Any) -> bool:
    """By its own account, as a pandas column of integers or categories gives it."""
    return getattr(getattr(data, "dtype", None), "kind", "f") not in "fc"


def _from_table(table: Any) -> Values:
    """A data frame's own conversion rounds its integer columns if another holds floats."""
    if hasattr(table, "iloc"):  # pandas, whose `columns` are labels
        columns = [column for _, column in table.items()]
    else:
        columns = [table[c] if isinstance(c, str) else c for c in table.columns]
    if not columns:
        return Values(np.empty(table.shape))
    array, small_float = _stacked(columns)
    return Values(array.T, small_float)


def _is_nested(kind: type) -> bool:
    return issubclass(kind, Sequence) and not issubclass(kind, _NOT_NESTED)


def _from_nested(data: Sequence[Any]) -> Values:
    """Flattened one axis at a time, so that no Python step is taken for each number."""
    shape, items = [len(data)], list(data)
    while (kinds := set(map(type, items))) and all(map(_is_nested, kinds)):
        lengths = set(map(len, items))
        if len(lengths) > 1 or len(shape) == _MOST_AXES:
            raise _ragged(f"lengths {sorted(lengths)[:5]} on axis {len(shape)}")
        shape.append(lengths.pop())
        items = list(chain.from_iterable(items))
    if kinds <= _PYTHON_NUMBERS:
        flat = Values(_from_numbers(items, int in kinds))
    elif len(kinds) == 1 and isinstance(items[0], np.number):
        flat = _from_array(np.array(items))
    else:
        flat = _stacked(items)
    return Values(flat.array.reshape(*shape, *flat.array.shape[1:]), flat.small_float)


def _from_numbers(numbers: list[Any], has_integers: bool) -> Array:
    array = np.array(numbers)
    if array.dtype == object:
        raise _not_numbers(max((n for n in numbers if type(n) is int), key=abs))
    if not has_integers or array.dtype.kind not in "fc":
        return array
    large = np.flatnonzero(abs(array.real) >= _EXACT_FLOATS).tolist()
    rounded = [numbers[at] for at in large if _is_rounded(numbers[at])]
    only_integers = set(map(type, numbers)) <= {int, bool}  # such as 2**63 beside 1
    if (rounded or only_integers) and (integers := _as_integers(numbers)) is not None:
        return integers
    if rounded:
        raise InvalidRequest(
            f"no dtype holds all of these numbers: {array.dtype} would round {rounded[0]}; "
            "make the array yourself, with the dtype that you mean"
        )
    return array


def _is_rounded(number: complex) -> bool:
    return type(number) is int and float(number) != number


def _as_integers(numbers: list[Any]) -> Array | None:
    """None unless one integer dtype holds them all."""
    if any(type(number) is complex or number % 1 != 0 for number in numbers):
        return None
    for dtype in ("int64", "uint64"):
        if np.iinfo(dtype).min <= min(numbers) and max(numbers) <= np.iinfo(dtype).max:
            return np.array(list(map(int, numbers)), dtype)
    return None


def _stacked(items: list[Any]) -> Values:
    """Arrays, tensors and scalars of any kinds, along a new first axis."""
    parts = [as_values(item) for item in items]
    arrays = [part.array for part in parts]
    if len(shapes := {array.shape for array in arrays}) > 1:
        raise _ragged(f"shapes {sorted(shapes)[:5]}")
    dtypes = {(part.small_float, part.array.dtype) for part in parts}
    if len(dtypes) == 1:
        return Values(np.stack(arrays), parts[0].small_float)
    if any(dtype.kind == "V" for _, dtype in dtypes):
        names = sorted({small_float or dtype.name for small_float, dtype in dtypes})
        raise UnsupportedDtype(f"these values mix {' and '.join(names)}; convert them to one dtype")
    stacked = np.stack(arrays)
    if stacked.dtype.kind in "fc" and any(t.kind in "iu" and t.itemsize == 8 for _, t in dtypes):
        numbers = list(chain.from_iterable(array.ravel().tolist() for array in arrays))
        return Values(_from_numbers(numbers, has_integers=True).reshape(stacked.shape))
    return Values(stacked)


def _ragged(found: str) -> ShapeMismatch:
    return ShapeMismatch(f"these values are ragged, with {found}; a tensor has one shape")


def _not_numbers(data: object) -> UnsupportedDtype:
    if type(data) is int:
        return UnsupportedDtype(f"no dtype holds an integer of {data.bit_length()} bits")
    return UnsupportedDtype(
        f"a tensor cannot hold a {type(data).__name__}; give an array, a torch tensor, "
        "or nested lists of bool, int, float or complex"
    )

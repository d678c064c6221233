"""Nested lists of numbers, as JSON holds them, made into an array with no number changed.

A value is spelled as in `core.values`. An integer may also be a string of digits, since many
programs write 64 bits so, or a whole number with a point.
"""

import itertools
import re
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from core.casting import cast
from core.conversion import first_refused
from core.dtypes import Array, Dtype
from core.errors import InvalidRequest, OutOfBounds, TensorError, ValueOutOfRange, quoted
from core.limits import MAX_RANK
from core.tensor import Shape
from core.values import Rounded, element

_DIGITS = re.compile(r"-?[0-9]{1,400}")
_NON_FINITE = ("NaN", "Infinity", "-Infinity")
_SEQUENCES = frozenset({list, tuple})


def _flattened(nested: Any, label: str) -> tuple[list[Any], Shape]:
    """The items in C order. Lists of unequal lengths are refused."""
    items: list[Any] = [nested]
    shape: Shape = ()
    while items and not _SEQUENCES.isdisjoint(kinds := set(map(type, items))):
        if len(shape) > MAX_RANK:
            raise InvalidRequest(f"{label} has more than {MAX_RANK} levels of lists")
        if not kinds <= _SEQUENCES or len(set(map(len, items))) > 1:
            raise _ragged(items, shape, label)
        shape += (len(items[0]),)
        items = items[0] if len(items) == 1 else list(itertools.chain.from_iterable(items))
    return items, shape


def from_lists(nested: Any, dtype: Dtype | None, label: str = "values") -> Array:
    """Converted as `cast` does. With no dtype, it is the first of bool, int64, uint64 and float64
    that suits all the values as they are written."""
    items, shape = _flattened(nested, label)
    dtype = _natural_dtype(items) if dtype is None else dtype
    if dtype.kind == "c":
        return _complex(items, shape, dtype, label)
    return _converted(items, shape, dtype, label)


def integers_if_whole(nested: Any) -> Array:
    """int64 or uint64 if every value is a whole number, however it is written; else float64."""
    items, shape = _flattened(nested, "values")
    reals = _converted(items, shape, np.dtype(np.float64), "values")
    if not (np.isfinite(reals) & (reals == np.trunc(reals))).all():
        return reals
    return _converted(items, shape, _integer_dtype(map(int, items)), "values")


def coordinates(nested: Any, label: str, fractions: bool = False) -> Array:
    """Stricter than values: NumPy would take 1.5 for 1, and true too."""
    items, shape = _flattened(nested, label)
    allowed = {int, float, Rounded} if fractions else {int}
    if not set(map(type, items)) <= allowed:
        position = next(at for at, item in enumerate(items) if type(item) not in allowed)
        raise InvalidRequest(
            f"{_place(label, position, shape)} is {quoted(items[position])}, but {label} takes "
            + ("numbers" if fractions else "integers")
        )
    try:
        return np.fromiter(items, np.float64 if fractions else np.int64, len(items)).reshape(shape)
    except OverflowError:
        raise OutOfBounds(f"{label} has a coordinate of more than 63 bits") from None


def _place(label: str, position: int, shape: Shape) -> str:
    """Such as `values[2, 0]`."""
    return f"{label}{[int(at) for at in np.unravel_index(position, shape)]}" if shape else label


def _ragged(items: list[Any], shape: Shape, label: str) -> InvalidRequest:
    def form(item: Any) -> str:
        return f"a list of {len(item)}" if type(item) in _SEQUENCES else "no list"

    first = form(items[0])
    position = next(at for at, item in enumerate(items) if form(item) != first)
    return InvalidRequest(
        f"{_place(label, position, shape)} is {form(items[position])}, but "
        f"{_place(label, 0, shape)} is {first}; lists at one depth must be equally long"
    )


def _natural_dtype(items: list[Any]) -> Dtype:
    kinds = set(map(type, items))
    if kinds == {bool}:
        return np.dtype(np.bool_)
    if not items or not kinds <= {bool, int, str} or any(name in items for name in _NON_FINITE):
        return np.dtype(np.float64)
    return _integer_dtype(int(i) for i in items if type(i) is not str or _DIGITS.fullmatch(i))


def _integer_dtype(integers: Iterable[int]) -> Dtype:
    return np.dtype(np.uint64 if max(integers, default=0) >= 2**63 else np.int64)


def _complex(items: list[Any], shape: Shape, dtype: Dtype, label: str) -> Array:
    part = np.finfo(dtype).dtype
    if any(isinstance(item, complex | np.complexfloating) for item in items):  # Python's own
        return cast(np.array(items).reshape(shape), dtype)
    if not items:
        return np.empty(shape, dtype)
    if shape[-1:] != (2,):
        raise InvalidRequest(f"{label} is to be {dtype}, so each is written as [real, imaginary]")
    return _converted(items, shape, part, label).view(dtype).reshape(shape[:-1])


def _converted(items: list[Any], shape: Shape, dtype: Dtype, label: str) -> Array:
    convert = partial(_integers if dtype.kind in "biu" else _floats, dtype=dtype)
    try:
        return convert(items).reshape(shape)
    except TensorError:
        position, error = first_refused(items, convert)
        raise type(error)(f"{_place(label, position, shape)}: {error.cause}") from None


def _integers(items: list[Any], dtype: Dtype) -> Array:
    if not set(map(type, items)) <= {int, bool}:
        items = [_integer(item, dtype) for item in items]
    try:
        wide = np.fromiter(items, np.uint64 if dtype == np.uint64 else np.int64, len(items))
    except OverflowError:
        raise ValueOutOfRange(f"{quoted(items[0])} is outside the range of {dtype}") from None
    return cast(wide, dtype)


def _integer(item: Any, dtype: Dtype) -> Any:
    kind = type(item)
    if kind is int or (kind is float and item.is_integer()):
        return int(item)
    if kind is str and _DIGITS.fullmatch(item):
        return int(item)
    return element(item, dtype).item()  # which has the words for what it refuses


def _floats(items: list[Any], dtype: Dtype) -> Array:
    if not set(map(type, items)) <= {float, int, bool, Rounded}:
        items = [item if type(item) is float else _float(item) for item in items]
    try:
        wide = np.fromiter(items, np.float64, len(items))
    except OverflowError:
        raise ValueOutOfRange(f"{quoted(items[0])} is too large for any float") from None
    floats = cast(wide, dtype)
    # By way of float64, a large integer would be rounded twice.
    large = [at for at in np.flatnonzero(abs(wide) >= 2**53).tolist() if type(items[at]) is int]
    for exact, low, high in ((np.int64, -(2**63), 0), (np.uint64, 0, 2**64)):
        if places := [at for at in large if low <= items[at] < high]:
            floats[places] = cast(np.array([items[at] for at in places], exact), dtype)
    return floats


def _float(item: Any) -> Any:
    if type(item) is int or (type(item) is str and _DIGITS.fullmatch(item)):
        return int(item)
    if type(item) is str and item in _NON_FINITE:
        return float(item)
    return element(item, np.dtype(np.float64)).item()

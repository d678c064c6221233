"""NumPy's indexing, in terms of what the service does: slices, and lists of points."""

import math
from typing import Any

import numpy as np

from tensorside_client.arrays import Array, as_array
from tensorside_client.errors import InvalidRequest, OutOfBounds, ShapeMismatch, TooLarge
from tensorside_client.points import rows_of
from tensorside_client.targets import is_integer

Key = tuple[Any, ...]

_MOST_POINTS = 1 << 24  # each takes 8 bytes an axis here, before the service could refuse it
_WHOLE = slice(None)


def as_key(key: object) -> Key:
    return key if isinstance(key, tuple) else (key,)


def is_basic(key: Key) -> bool:
    return all(
        item is None or item is ... or type(item) is slice or is_integer(item) for item in key
    )


def is_point(key: Key, shape: tuple[int, ...]) -> bool:
    """Whether it names one element, counted from the start."""
    return len(key) == len(shape) > 0 and all(type(item) is int and item >= 0 for item in key)


def is_plain_number(value: Any) -> bool:
    """Whether JSON's digits say it exactly, to an integer tensor too."""
    return type(value) is int or (type(value) is float and abs(value) < 2**53)


def without_new_axes(key: Key) -> Key:
    return tuple(item for item in key if item is not None)


def with_new_axes(part: Array, key: Key) -> Any:
    """What NumPy gives for `key`, from what the service gave for it without its Nones."""
    return part[tuple(_WHOLE if type(i) is slice else i for i in key if not is_integer(i))]


def values_for(key: Key, value: object, shape: tuple[int, ...], dtype: str) -> Array:
    """`value` as `tensor[key] = value` would spread it, over the part without its new axes."""
    if not is_basic(key):
        raise InvalidRequest(
            "a write takes integers, slices, ... and None, since it is one box; to write through "
            "arrays or masks, use `with tensor.attach().writing() as array`"
        )
    stand_in = np.broadcast_to(np.False_, shape)
    try:
        target, part = stand_in[key].shape, stand_in[without_new_axes(key)].shape
    except IndexError as error:
        raise OutOfBounds(f"{error}; the tensor's shape is {shape}") from None
    values = _exact(value, dtype)
    surplus = max(values.ndim - len(target), 0)
    try:
        return np.broadcast_to(values.reshape(values.shape[surplus:]), target).reshape(part)
    except ValueError:
        raise ShapeMismatch(
            f"values of shape {values.shape} do not broadcast to the selection's {target}"
        ) from None


def rows_for(key: Key, shape: tuple[int, ...]) -> Array:
    """The points that an index with arrays or masks picks, arranged as NumPy's result.

    NumPy itself does the arranging, on small stand-ins that hold each axis's coordinates.
    """
    items = _one_for_each_axis(key, shape)
    real = [item for item in items if item is not None and item is not ...]
    try:
        picked = np.broadcast_shapes(*(item.shape for item in real if type(item) is not range))
    except ValueError as error:
        raise OutOfBounds(f"the index's arrays do not broadcast together: {error}") from None
    lengths = [len(item) if type(item) is range else 1 for item in real]
    if (count := math.prod([*picked, *lengths])) > _MOST_POINTS:
        raise TooLarge(
            f"this index picks {count} single elements, and the limit is {_MOST_POINTS}; "
            "read slices, and index the arrays that they give"
        )
    zeros, columns = np.broadcast_to(0, picked), []
    for axis, own in enumerate(real):
        parts: list[Any] = [_WHOLE if type(item) is range else zeros for item in real]
        if type(own) is range:
            table = np.arange(own.start, own.stop, own.step) if count else np.zeros(len(own), int)
        else:
            table = np.broadcast_to(own, picked).reshape(-1)
            parts[axis] = np.arange(table.size).reshape(picked)
        along = table.reshape(table.size, *[1] * (len(real) - axis - 1))
        spread = np.broadcast_to(along, (*lengths[:axis], table.size, *lengths[axis + 1 :]))
        part = iter(parts)
        columns.append(spread[tuple(i if i is None or i is ... else next(part) for i in items)])
    return rows_of(columns, columns[0].shape)


def _one_for_each_axis(key: Key, shape: tuple[int, ...]) -> list[Any]:
    """A range or an array of coordinates for each axis, among the key's None and `...`."""
    items = [i if i is None or i is ... or type(i) is slice else _index_array(i) for i in key]
    arrays = [item for item in items if isinstance(item, np.ndarray)]
    taken = sum(type(item) is slice for item in items)
    taken += sum(array.ndim if array.dtype == bool else 1 for array in arrays)
    dots = sum(item is ... for item in items)
    if taken > len(shape) or dots > 1:
        raise OutOfBounds(f"the index has too many entries for a tensor of shape {shape}")
    found: list[Any] = []
    lengths = list(shape)
    for item in items if dots else [*items, ...]:
        if item is None:
            found.append(None)
        elif item is ...:  # it stays, for it parts two arrays even where it stands for no axis
            found += [*(range(lengths.pop(0)) for _ in range(len(shape) - taken)), ...]
        elif type(item) is slice:
            found.append(range(lengths.pop(0))[item])
        elif item.dtype != bool:
            found.append(_from_start(item, lengths.pop(0)))
        elif item.shape == (covered := tuple(lengths.pop(0) for _ in item.shape)):
            found += item.nonzero()
        else:
            raise OutOfBounds(f"a mask of shape {item.shape} does not fit axes of shape {covered}")
    return found


def _index_array(item: object) -> Array:
    array = np.asarray(item)
    if not array.size and not isinstance(item, np.ndarray):
        return array.astype(np.int64)
    if array.dtype.kind in "iu" or (array.dtype == bool and array.ndim):
        return array
    raise OutOfBounds(
        f"an index takes integers, slices, ..., None, and arrays of integers or booleans; "
        f"got {item!r:.80}"
    )


def _from_start(positions: Array, length: int) -> Array:
    for extreme in (int(positions.min()), int(positions.max())) if positions.size else ():
        if not -length <= extreme < length:
            raise OutOfBounds(f"index {extreme} is outside an axis of length {length}")
    return np.asarray(positions.astype(np.int64) % max(length, 1))


def _exact(value: object, dtype: str) -> Array:
    """NumPy makes float64 of a list such as [2**63 + 1, 1], which would change the integers."""
    values = as_array(value)
    if isinstance(value, list | tuple) and values.dtype.kind == "f" and "int" in dtype:
        limits = np.iinfo(dtype)
        numbers = np.array(value, object)
        if all(limits.min <= number <= limits.max and number % 1 == 0 for number in numbers.flat):
            return numbers.astype(dtype)
        if not all(float(number) == number for number in numbers.flat if number == number):
            raise InvalidRequest(f"these values do not all fit {dtype}: {value!r:.80}")
    return values

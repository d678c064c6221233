"""NumPy's indexing, in terms of what the service does: a selection, and points on some axes."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tensorside_client.arrays import Array, Values
from tensorside_client.conversion import as_numbers, as_values
from tensorside_client.dtypes import SMALL_FLOATS
from tensorside_client.errors import OutOfBounds, ShapeMismatch, TensorsideError
from tensorside_client.points import broadcast_points
from tensorside_client.targets import is_integer

Key = tuple[Any, ...]
Shape = tuple[int, ...]

_WHOLE = slice(None)


class PointIndex(NamedTuple):
    """A key with arrays. The service puts the points first, and NumPy where the arrays stood."""

    points: Array  # of shape (count, len(axes))
    axes: list[int]
    box: Key  # the selection, which takes those axes whole
    others: Key  # the key without its arrays and integers
    points_shape: Shape  # of the arrays, once broadcast
    position: int  # of the first of their axes in NumPy's result

    def arranged(self, gathered: Array) -> Array:
        """NumPy's result, from the service's."""
        spread = gathered.reshape((*self.points_shape, *gathered.shape[1:]))
        result: Array = with_new_axes(spread, (*[_WHOLE] * len(self.points_shape), *self.others))
        return np.moveaxis(result, *self._moves()) if self.position else result

    def scattered(self, values: Array, shape: Shape) -> Array:
        """What the service takes, from values that broadcast as in `tensor[key] = values`."""
        other_axes = [axis for axis in range(len(shape)) if axis not in self.axes]
        rest = _selected_shape(
            tuple(shape[axis] for axis in other_axes), tuple(self.box[axis] for axis in other_axes)
        )
        target = self.arranged(np.broadcast_to(np.False_, (len(self.points), *rest))).shape
        first, last = self._moves()
        return np.moveaxis(_broadcast(values, target), last, first).reshape(len(self.points), *rest)

    def _moves(self) -> tuple[range, range]:
        count = len(self.points_shape)
        return range(count), range(self.position, self.position + count)


def as_key(key: object) -> Key:
    """Integers, slices, `...`, None, and NumPy arrays of at least one axis."""
    items = key if isinstance(key, tuple) else (key,)
    if sum(item is ... for item in items) > 1:
        raise OutOfBounds("an index can have only one ...")
    return tuple(item if _is_basic(item) else _index_array(item) for item in items)


def is_row_ids(key: object) -> bool:
    """The commonest key with an array is the points of a gather as it stands."""
    is_vector = type(key) is np.ndarray and key.ndim == 1 and key.dtype.kind in "iu"
    return is_vector and not _has_negative(np.asarray(key))


def has_arrays(key: Key) -> bool:
    return any(type(item) is np.ndarray for item in key)


def needs_shape(key: Key) -> bool:
    """Whether its points depend on the tensor's shape: a mask, a negative, an array after `...`."""
    after_dots = False
    for item in key:
        if item is ...:
            after_dots = True
        elif type(item) is np.ndarray and (after_dots or item.dtype == bool or _has_negative(item)):
            return True
    return False


def is_point(key: Key, shape: Shape) -> bool:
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


def point_index(key: Key, shape: Shape | None) -> PointIndex:
    """Without a shape, the service checks the points."""
    is_together = _stand_together(key)
    if shape is not None:
        key = _resolved(key, shape)
    arrays = {axis: i for axis, i in enumerate(without_new_axes(key)) if type(i) is np.ndarray}
    points, points_shape = broadcast_points(list(arrays.values()), OutOfBounds)
    return PointIndex(
        points,
        axes=list(arrays),
        box=tuple(_WHOLE if type(i) is np.ndarray else i for i in without_new_axes(key)),
        others=tuple(item for item in key if not _is_advanced(item)),
        points_shape=points_shape,
        position=list(map(_is_advanced, key)).index(True) if is_together else 0,
    )


def box_values(key: Key, values: Array, shape: Shape) -> Array:
    """`values` as `tensor[key] = values` would spread them, over the part without its new axes."""
    target, part = _selected_shape(shape, key), _selected_shape(shape, without_new_axes(key))
    return _broadcast(values, target).reshape(part)


def values_to_assign(value: object, dtype: str) -> Values:
    """A Python number has 8 bytes, which need not be sent for each element that it is spread to."""
    values = as_values(value)
    if type(value) in (int, float) and dtype not in SMALL_FLOATS:
        with np.errstate(all="ignore"):
            narrow = values.array.astype(dtype)
        if narrow.item() == value:
            return Values(narrow)
    return values


def _is_basic(item: object) -> bool:
    return item is None or item is ... or type(item) is slice or is_integer(item)


def _is_advanced(item: object) -> bool:
    """Beside an array, NumPy counts an integer as one too."""
    return type(item) is np.ndarray or is_integer(item)


def _stand_together(key: Key) -> bool:
    """Even a `...` that stands for no axis parts two arrays."""
    places = [place for place, item in enumerate(key) if _is_advanced(item)]
    return places[-1] - places[0] == len(places) - 1


def _has_negative(array: Array) -> bool:
    return array.dtype.kind == "i" and array.size > 0 and array.min() < 0


def _index_array(item: object) -> Array | int:
    with suppress(TensorsideError):
        array = as_numbers(item)
        if array.dtype.kind in "iu":
            return array if array.ndim else int(array)
        if array.dtype == bool and array.ndim:
            return array
    raise OutOfBounds(
        f"an index takes integers, slices, ..., None, and arrays of integers or booleans; "
        f"got {item!r:.80}"
    )


def _resolved(key: Key, shape: Shape) -> Key:
    """With one item for each axis, no mask, and every array counted from the start."""
    spare = len(shape) - sum(map(_axes_taken, key))
    if spare < 0:
        raise OutOfBounds(f"the index has too many entries for a tensor of shape {shape}")
    items: list[Any] = []
    axis = 0
    for item in key if any(item is ... for item in key) else (*key, ...):
        lengths = shape[axis : axis + (spare if item is ... else _axes_taken(item))]
        axis += len(lengths)
        if item is ...:
            items += [_WHOLE] * spare
        elif type(item) is not np.ndarray:
            items.append(item)
        elif item.dtype != bool:
            items.append(_from_start(item, *lengths))
        elif item.shape == lengths:
            items += item.nonzero()
        else:
            raise OutOfBounds(f"a mask of shape {item.shape} does not fit axes of shape {lengths}")
    return tuple(items)


def _axes_taken(item: object) -> int:
    if item is None or item is ...:
        return 0
    return item.ndim if type(item) is np.ndarray and item.dtype == bool else 1


def _from_start(positions: Array, length: int) -> Array:
    if not _has_negative(positions):
        return positions
    if (lowest := int(positions.min())) < -length:
        raise OutOfBounds(f"index {lowest} is outside an axis of length {length}")
    positions = positions.astype(np.int64)
    return np.where(positions < 0, positions + length, positions)


def _selected_shape(shape: Shape, key: Key) -> Shape:
    try:
        selected: Shape = np.broadcast_to(np.False_, shape)[key].shape
    except IndexError as error:
        raise OutOfBounds(f"{error}; the tensor's shape is {shape}") from None
    return selected


def _broadcast(values: Array, target: Shape) -> Array:
    if values.shape == target:
        return values
    surplus = max(values.ndim - len(target), 0)  # NumPy drops leading axes of length 1
    try:
        return np.broadcast_to(values.reshape(values.shape[surplus:]), target)
    except ValueError:
        raise ShapeMismatch(
            f"values of shape {values.shape} do not broadcast to the selection's {target}"
        ) from None

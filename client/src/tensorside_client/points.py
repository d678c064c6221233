"""Coordinates as the rows of points that the service takes."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tensorside_client.arrays import Array
from tensorside_client.conversion import as_numbers
from tensorside_client.errors import InvalidRequest, OutOfBounds, TensorsideError, TooLarge

_MOST_POINTS = 1 << 24  # each takes 8 bytes an axis here, before the service could refuse it
_LARGEST_COORDINATE = 2**63 - 1


def as_points(points: object) -> Array:
    """A row for each point. NumPy gives and takes columns, in a tuple, and those are refused."""
    if isinstance(points, tuple) and any(getattr(item, "ndim", 0) for item in points):
        raise InvalidRequest(
            "a tuple of arrays could be rows or columns; give one array with a row for each point, "
            "or give the columns as NumPy takes them: tensor[rows, columns]"
        )
    return as_numbers(points)


def points_by_position(index: object) -> tuple[Array, tuple[int, ...]]:
    """The points, and the shape in which they were given."""
    if isinstance(index, tuple):
        index = tuple(map(as_numbers, index))
    rows = _integers("index", as_points(index))
    shape = rows.shape[:-1]
    return rows.reshape(math.prod(shape), *rows.shape[-1:]), shape


def points_by_name(axes: Mapping[str, object]) -> tuple[Array, tuple[int, ...]]:
    return broadcast_points([_integers(key, value) for key, value in axes.items()], InvalidRequest)


def broadcast_points(
    columns: Sequence[Array], refusal: type[TensorsideError]
) -> tuple[Array, tuple[int, ...]]:
    """The points, of shape (count, columns), and the shape that the columns broadcast to."""
    if len(columns) == 1:
        return columns[0].reshape(-1, 1), columns[0].shape
    try:
        shape = np.broadcast_shapes(*(column.shape for column in columns))
    except ValueError:
        shapes = ", ".join(str(column.shape) for column in columns)
        raise refusal(f"coordinates of shapes {shapes} do not broadcast together") from None
    count = math.prod(shape)
    if count > max(_MOST_POINTS, *(column.size for column in columns)):
        raise TooLarge(
            f"these coordinates broadcast to {count} points, and the limit is {_MOST_POINTS}; "
            "use slices where you can"
        )
    stored = np.empty((len(columns), *shape), np.int64)  # by columns, which is quickest to fill
    for axis, column in enumerate(columns):
        if column.dtype.kind == "u" and column.size and int(column.max()) > _LARGEST_COORDINATE:
            raise OutOfBounds(f"index {column.max()} is outside any axis")
        stored[axis] = column
    return stored.reshape(len(columns), count).T, shape


def _integers(key: str, value: object) -> Array:
    try:
        array = as_numbers(value)
    except TypeError:
        array = None
    if array is None or (array.size and array.dtype.kind not in "iu"):
        raise InvalidRequest(f"at takes integers, or arrays of them; got {key}={value!r:.80}")
    return array if array.size else array.astype(np.int64)

"""Points: an array with a row for each point, and a column of coordinates for each named axis."""

import operator
from collections.abc import Iterator, Mapping
from typing import Literal, NoReturn

import numpy as np

from core.dtypes import Array, is_float
from core.errors import DtypeMismatch, InvalidRequest, OutOfBounds
from core.features.axes import Axes, Split, find_axes
from core.selection import Selection, label_of, not_a_point, only_one_image, outside
from core.tensor import TensorInfo

type Outside = Literal["clamp", "zero"]

_POINTS_AT_ONCE = 8192


def checked_points(points: Array, split: Split, fractions: bool = False) -> Array:
    """The points with shape (points, axes). Their bounds are checked as they are used."""
    axes = len(split.named)
    if not axes and (split.rest or fractions):
        raise InvalidRequest("points lie on at least one axis; name it")
    if points.ndim == 1 and (axes == 1 or not len(points)):
        points = points.reshape(len(points), axes)
    if points.ndim != 2 or points.shape[1] != axes:
        labels = ["n" if axis is None else label_of(split.tensor, axis) for axis in split.named]
        raise InvalidRequest(
            f"{split.tensor.name} has shape {split.tensor.shape}, so points on its axes "
            f"({', '.join(labels)}) must have shape (points, {axes}); got {points.shape}",
            "name other axes with {axes=}" if split.rest else None,
        )
    if points.size and not (points.dtype.kind in "iu" or (fractions and is_float(points.dtype))):
        wanted = "real numbers" if fractions else "integers"
        raise DtypeMismatch(f"points are {wanted}, but these are {points.dtype}; convert them")
    return points


def side_by_side(columns: Mapping[str, Array]) -> Array:
    """Points, from a list of coordinates for each axis. A single number repeats."""
    counts = {column.shape for column in columns.values() if column.ndim}
    if len(counts) > 1:
        lengths = ", ".join(f"{key}: {column.size}" for key, column in columns.items())
        raise InvalidRequest(f"the lists of coordinates must be equally long; got {lengths}")
    shape = counts.pop() if counts else (1,)
    return np.stack([np.broadcast_to(column, shape) for column in columns.values()]).T


def every_axis(tensor: TensorInfo, axes: Axes | None) -> tuple[Axes, Selection]:
    """For points that are single elements: by default in stored order. Only n may be left out."""
    rank = len(tensor.shape)
    if axes is None:
        return range(rank), Selection()
    missing = sorted(set(range(rank)).difference(find_axes(tensor, axes)))
    for axis in missing:
        if not tensor.layout or tensor.layout[axis] != "N":
            raise not_a_point(tensor, axis)
    return axes, Selection({"n": 0} if missing else {})


def batches(points: Array) -> Iterator[slice]:
    for start in range(0, len(points), _POINTS_AT_ONCE):
        yield slice(start, min(start + _POINTS_AT_ONCE, len(points)))


def index_of(points: Array, batch: slice, split: Split) -> Array:
    """Some of the points as int64 of shape (axes, points), if they all lie in the tensor."""
    index = np.ascontiguousarray(points[batch].T, np.int64)
    # Seen as unsigned, a negative coordinate is too large: one pass finds both faults.
    largest = np.maximum.reduce(index.view(np.uint64), axis=1).tolist()
    if any(map(operator.ge, largest, split.named_shape, strict=True)):
        refuse(points, batch, split, index.view(np.uint64) >= lengths_of(split, np.uint64))
    return index


def coordinates_of(points: Array, batch: slice, split: Split, beyond: Outside | None) -> Array:
    """Some of the points as float64 of shape (axes, points), at most one step outside."""
    coordinates = np.ascontiguousarray(points[batch].T, np.float64)
    last = lengths_of(split, np.float64) - 1
    if beyond is None:
        allowed = (coordinates >= 0) & (coordinates <= last)
    else:
        allowed = np.isfinite(coordinates) & (last >= 0)
    if not allowed.all():
        refuse(points, batch, split, ~allowed)
    margin = 1 if beyond == "zero" else 0
    return coordinates.clip(-margin, last + margin)


def lengths_of(split: Split, dtype: type) -> Array:
    """A column, to compare with coordinates of shape (axes, points)."""
    return np.array(split.named_shape, dtype)[:, None]


def refuse(points: Array, batch: slice, split: Split, wrong: Array) -> NoReturn:
    within, column = np.argwhere(wrong.T)[0].tolist()
    number, axis = batch.start + within, split.named[column]
    if axis is None:
        error = only_one_image(split.tensor)
    else:
        error = outside(split.tensor, axis, points[number, column].item())
    raise OutOfBounds(f"point {number}: {error.cause}")

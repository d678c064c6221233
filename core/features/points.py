"""Points: an array with a row for each point, and a column of coordinates for each named axis."""

from collections.abc import Iterator, Mapping
from typing import Literal, NoReturn

import numpy as np

from core.cancellation import check_cancelled
from core.dtypes import Array, is_float
from core.errors import DtypeMismatch, InvalidRequest, OutOfBounds
from core.features.axes import Split, find_axes
from core.selection import not_a_point, only_one_image, outside
from core.tensor import TensorInfo

type Outside = Literal["clamp", "zero"]

_POINTS_AT_ONCE = 8192


def checked_points(points: Array, split: Split, fractions: bool = False) -> Array:
    """The points with shape (points, axes). Their bounds are checked as they are used."""
    split.check_named_are_whole()
    axes = len(split.named)
    if points.ndim == 1 and (axes == 1 or not len(points)):
        points = points.reshape(len(points), axes)
    if points.ndim != 2 or points.shape[1] != axes:
        wanted = "one axis is named, so the points must have shape (points,) or"
        if axes != 1:
            wanted = f"{axes} axes are named, so the points must have shape"
        raise InvalidRequest(
            f"{split.tensor.name} has shape {split.tensor.shape}, of which {wanted} "
            f"(points, {axes}); got {points.shape}"
        )
    if points.size and not (points.dtype.kind in "iu" or (fractions and is_float(points.dtype))):
        wanted = "real numbers" if fractions else "integers"
        raise DtypeMismatch(f"points are {wanted}, but these are {points.dtype}; convert them")
    return points


def points_by_name(tensor: TensorInfo, coordinates: Mapping[str, Array]) -> tuple[Array, str]:
    """Points on every axis, and their letters. A single number repeats, and n defaults to 0."""
    counts = {len(column) for column in coordinates.values() if column.ndim}
    if len(counts) > 1:
        lengths = ", ".join(f"{key}: {column.size}" for key, column in coordinates.items())
        raise InvalidRequest(f"the lists of coordinates must be equally long; got {lengths}")
    if "n" not in coordinates and "N" in (tensor.layout or ""):
        coordinates = {**coordinates, "n": np.array(0)}
    letters = "".join(coordinates)
    for axis in set(range(len(tensor.shape))).difference(find_axes(tensor, letters)):
        raise not_a_point(tensor, axis)
    count = counts.pop() if counts else 1
    return np.stack([np.broadcast_to(column, count) for column in coordinates.values()]).T, letters


def batches(points: Array) -> Iterator[slice]:
    for start in range(0, len(points), _POINTS_AT_ONCE):
        check_cancelled()
        yield slice(start, min(start + _POINTS_AT_ONCE, len(points)))


def index_of(points: Array, batch: slice, split: Split) -> Array:
    """Some of the points as int64 of shape (axes, points), if they all lie in the tensor."""
    index = np.ascontiguousarray(points[batch].T, np.int64)
    # Seen as unsigned, a negative coordinate is too large: one pass finds both faults.
    largest = index.view(np.uint64).max(axis=1).tolist()
    if any(found >= length for found, length in zip(largest, split.named_shape, strict=True)):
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

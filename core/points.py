"""Many points in one read: lists of coordinates by axis name, or one row for each point."""

from collections.abc import Mapping

import numpy as np

from core.dtypes import Allocator, Array
from core.errors import DtypeMismatch, InvalidRequest
from core.formats.array_file import ArrayFile
from core.limits import Limits, check_limit
from core.reader import Reader
from core.selection import axis_of, check_only_image, not_a_point
from core.tensor import Shape, TensorInfo


def columns_by_name(info: TensorInfo, coordinates: Mapping[str, Array]) -> list[Array]:
    """Coordinates by axis letter as `Reader.gather` takes them. Single numbers repeat."""
    counts = {len(column) for column in coordinates.values() if column.ndim}
    if len(counts) > 1:
        lengths = ", ".join(f"{key}: {column.size}" for key, column in coordinates.items())
        raise InvalidRequest(f"the lists of coordinates must be equally long; got {lengths}")
    count = counts.pop() if counts else 1
    columns = {}
    for letter, column in coordinates.items():
        if letter == "n" and info.layout and "N" not in info.layout:
            check_only_image(info, int(column.any()))
        else:
            columns[axis_of(info, letter)] = column
    if info.layout and "N" in info.layout:
        columns.setdefault(info.layout.index("N"), np.array(0))
    for axis in set(range(len(info.shape))) - set(columns):
        raise not_a_point(info, axis)
    return [np.broadcast_to(columns[axis], count) for axis in sorted(columns)]


def _check_shape(info: TensorInfo, shape: Shape) -> None:
    if len(shape) != 2 or shape[1] != len(info.shape):
        raise InvalidRequest(
            f"{info.name} has shape {info.shape}, so the points must have shape "
            f"(points, {len(info.shape)}); got {shape}"
        )


def read_points(file: ArrayFile, tensor: TensorInfo, limits: Limits, empty: Allocator) -> Array:
    """The rows of a .npy of points. `empty` allocates them."""
    if file.dtype.kind not in "iu":
        raise DtypeMismatch(f"points are integers, but the file holds {file.dtype}; convert them")
    _check_shape(tensor, file.shape)
    check_limit(file.shape[0], limits.points, "points", "send fewer, or raise {max_points}")
    stored = file.read_all(empty)
    return stored.T if file.fortran_order else stored


def gather_rows(reader: Reader, points: Array, out: Array) -> None:
    """out[i] = tensor[points[i]], in pieces that stay in the cache."""
    out[...] = reader.gather(points, range(len(reader.shape)))

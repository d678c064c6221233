"""Coordinates by axis name as rows of points, in the tensor's own order."""

from collections.abc import Mapping, Sequence

import numpy as np

from tensorside_client.arrays import Array
from tensorside_client.errors import InvalidRequest, OutOfBounds, RankMismatch
from tensorside_client.results import Descriptor
from tensorside_client.targets import axis_letter


def rows_by_name(tensor: Descriptor, axes: Mapping[str, object], layout: str | None) -> Array:
    """The coordinates broadcast against each other, as in NumPy; n defaults to 0."""
    letters = _letters(tensor, layout)
    given = {axis_letter(key).lower(): _integers(key, value) for key, value in axes.items()}
    if len(given) < len(axes) or given.keys() | {"n"} != {*letters, "n"}:
        raise InvalidRequest(
            f"at needs the axes {', '.join(letters)} of {tensor['name']}, each once; "
            f"got {', '.join(axes)}"
        )
    images = given.setdefault("n", np.array(0))
    if "n" not in letters and images.any():
        raise OutOfBounds(f"{tensor['name']} is one {letters.upper()} image, so n can only be 0")
    try:
        shape = np.broadcast_shapes(*(column.shape for column in given.values()))
    except ValueError:
        shapes = ", ".join(f"{key}: {column.shape}" for key, column in given.items())
        raise InvalidRequest(f"the coordinates do not broadcast together; got {shapes}") from None
    return rows_of([given[letter] for letter in letters], shape)


def rows_by_position(index: object) -> Array:
    if isinstance(index, tuple):
        raise InvalidRequest(
            "a tuple could be rows or columns; give index= an array with one row for each point, "
            "or give the columns as NumPy takes them: tensor[rows, columns]"
        )
    return _integers("index", index)


def rows_of(columns: Sequence[Array], shape: tuple[int, ...]) -> Array:
    """Of shape (*shape, rank), stored column by column, which is quickest on both sides."""
    stored = np.empty((len(columns), *shape), np.int64)
    for axis, column in enumerate(columns):
        stored[axis] = column
    return np.moveaxis(stored, 0, -1)


def _integers(key: str, value: object) -> Array:
    array = np.asarray(value)
    if array.size and array.dtype.kind not in "iu":
        raise InvalidRequest(f"at takes integers, or arrays of them; got {key}={value!r:.80}")
    return array.astype(np.int64, copy=False)


def _letters(tensor: Descriptor, layout: str | None) -> str:
    name, shape = tensor["name"], tuple(tensor["shape"])
    letters = (tensor["layout"] or layout or "").lower()
    if not letters:
        raise InvalidRequest(
            f"{name} has no layout, so letters name none of its axes {shape}; "
            'name them with layout="NHWC" or layout="NCHW", or give index='
        )
    if len(letters) == len(shape) + 1:
        letters = letters.removeprefix("n")
    elif len(letters) == len(shape) - 1 and shape[0] == 1:
        letters = "n" + letters
    if not len(letters) == len(set(letters)) == len(shape):
        raise RankMismatch(f"layout={layout} does not name each axis of {name} {shape} once")
    return letters

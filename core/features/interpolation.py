"""Linear interpolation between elements' centres, as `scipy.ndimage.map_coordinates(order=1)`."""

import numpy as np

from core.blocks import Block, blocks
from core.cancellation import check_cancelled
from core.dtypes import Array, Dtype, widened
from core.errors import InvalidRequest
from core.features.axes import Split
from core.features.rows import Rows

MOST_AXES = 6  # each doubles the neighbours of a point

_BLOCK_ELEMENTS = 1 << 16  # of all neighbours, so that they stay in the cache as float64


def check_axes(split: Split) -> None:
    if len(split.named) > MOST_AXES:
        raise InvalidRequest(f"interpolation takes at most {MOST_AXES} axes; name fewer")


def result_dtype(dtype: Dtype) -> Dtype:
    return dtype if dtype.kind == "c" or dtype == np.float64 else np.dtype(np.float32)


def interpolate(split: Split, rows: Rows, coordinates: Array, out: Array) -> None:
    """`coordinates` has shape (axes, points). What lies outside the tensor counts as zero."""
    index, weights = _neighbours(split, coordinates)
    for block in blocks(out.shape, _BLOCK_ELEMENTS // len(weights)):
        check_cancelled()
        points, within = block[0], block[1:]
        some = weights[:, points]
        values = _real_values(split, rows, index[:, :, points].reshape(-1, some.size), within)
        values = values.reshape(*some.shape, -1).view(np.float64)  # complex numbers as pairs
        if not some.all():
            values[some == 0] = 0  # or a NaN or an infinity there would spread
        with np.errstate(all="ignore"):
            sums = np.einsum("np,npv->pv", some, values)
            out[block] = sums.view(_working_dtype(out.dtype)).reshape(out[block].shape)


def _neighbours(split: Split, coordinates: Array) -> tuple[Array, Array]:
    """An index of shape (axes, neighbours, points), and weights of shape (neighbours, points)."""
    axes, points = coordinates.shape
    index, weights = np.empty((axes, 1, points), np.int64), np.ones((1, points))
    for axis, (column, length) in enumerate(zip(coordinates, split.named_shape, strict=True)):
        below = np.floor(column)
        fraction = column - below
        sides = [(below, 1 - fraction)]
        if fraction.any():
            sides.append((below + 1, fraction))
        indexes, products = [], []
        for position, weight in sides:
            inside = position.clip(0, length - 1)
            index[axis] = inside
            indexes.append(index.copy())
            products.append(weights * (weight * (inside == position)))
        index, weights = np.concatenate(indexes, axis=1), np.concatenate(products)
    return index, weights


def _real_values(split: Split, rows: Rows, index: Array, within: Block) -> Array:
    values = rows.take(index, within)
    if quantization := split.tensor.quantization:
        values = quantization.dequantize(values, split.scale_index(index, within))
    with np.errstate(invalid="ignore"):  # a signalling NaN is no fault
        return widened(values).astype(_working_dtype(values.dtype), copy=False)


def _working_dtype(dtype: Dtype) -> type:
    return np.complex128 if dtype.kind == "c" else np.float64

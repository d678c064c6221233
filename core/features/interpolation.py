"""Linear interpolation between elements' centres, as `scipy.ndimage.map_coordinates(order=1)`."""

import math

import numpy as np

from core.blocks import Block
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
    unweighted = None if weights.all() else weights == 0
    for block in rows.blocks(len(out), _BLOCK_ELEMENTS // len(weights)):
        check_cancelled()
        points, within = block[0], block[1:]
        some = weights[:, points]
        values = _real_values(split, rows, index[:, :, points].reshape(-1, some.size), within)
        values = values.reshape(*some.shape, *values.shape[1:])
        if unweighted is not None:
            values[unweighted[:, points]] = 0  # or a NaN or an infinity there would spread
        _weigh(out[block].real, some, values.real)
        if out.dtype.kind == "c":
            _weigh(out[block].imag, some, values.imag)


def _neighbours(split: Split, coordinates: Array) -> tuple[Array, Array]:
    """An index of shape (axes, neighbours, points), and weights of shape (neighbours, points)."""
    axes, points = coordinates.shape
    below = np.floor(coordinates)
    fractions = coordinates - below
    sides = [2 if fraction.any() else 1 for fraction in fractions]
    index, weights = np.empty((axes, *sides, points), np.int64), np.ones(points)
    for axis, length in enumerate(split.named_shape):
        wanted = below[axis].astype(np.int64) + np.arange(sides[axis])[:, None]
        inside = wanted.clip(0, length - 1)
        index[axis] = inside.reshape(sides[axis], *[1] * (axes - 1 - axis), points)
        weight = np.stack([1 - fractions[axis], fractions[axis]])[: sides[axis]]
        weight[inside != wanted] = 0
        weights = weights[..., None, :] * weight
    return index.reshape(axes, math.prod(sides), points), weights.reshape(-1, points)


def _real_values(split: Split, rows: Rows, index: Array, within: Block) -> Array:
    values = rows.take(index, within)
    if quantization := split.tensor.quantization:
        return quantization.dequantize(values, split.scale_index(index, within))
    if values.flags.c_contiguous:
        return widened(values)
    planes = values.transpose(*range(1, values.ndim), 0)  # `widened` may give C order
    return widened(planes).transpose(-1, *range(values.ndim - 1))


def _weigh(out: Array, weights: Array, values: Array) -> None:
    """In float64, so that the result is rounded once."""
    with np.errstate(all="ignore"):
        out[...] = np.einsum("np,np...->p...", weights, values.astype(np.float64, copy=False))

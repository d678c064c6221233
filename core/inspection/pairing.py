"""Lining the expected values up with a tensor's, element for element."""

from dataclasses import replace

import numpy as np

from core.blocks import Block, contiguous
from core.definition import define
from core.dtypes import Array, Dtype, widened
from core.errors import Misfit
from core.formats.array_file import ArrayFile
from core.inspection.part import Part
from core.layout import fitted, shape_for_layout
from core.loader import element_dtype
from core.reader import Reader
from core.selection import Selection
from core.tensor import TensorInfo

_EXACT_INTEGERS = 2**52  # in float64, their differences too


def describe_expected(
    part: Part, file: ArrayFile, layout: str | None, dtype: Dtype | None
) -> TensorInfo:
    """The elements of a file, in the part's axis order. It is checked as a load would be."""
    ours = part.reader.info
    dtype = element_dtype(file, dtype, ours)
    fitted(ours, file.shape, layout)
    shape = shape_for_layout(file.shape, layout) if layout else file.shape
    stored = replace(define(dtype, shape[::-1] if file.fortran_order else shape), dtype=dtype)
    info = replace(stored.transposed() if file.fortran_order else stored, layout=layout)
    info = fitted(info, ours.shape, (layout and ours.layout) or None)
    return replace(info, quantization=ours.quantization if dtype.kind in "iu" else None)


def expected_from_tensor(
    tensor: Reader, other: Reader, selection: Selection, layout: str | None
) -> Reader:
    """The same selection of another tensor, matched by axis name where both have names."""
    tensor, other = tensor.named(layout), other.named(layout)
    ours = Part.of(tensor, selection).reader.info
    by_name = bool(tensor.info.layout and other.info.layout)
    theirs = Part.of(other, selection.by_name(tensor.info) if by_name else selection).reader.info
    try:
        return other.over(fitted(theirs, ours.shape, (theirs.layout and ours.layout) or None))
    except Misfit as error:
        raise type(error)(
            f"{ours.name} has shape {_described(ours)}, but {theirs.name} has "
            f"{_described(theirs)}; compare equal shapes, or give both tensors a layout so that "
            "axes match by name"
        ) from None


def paired_numbers(actual: Reader, expected: Reader, block: Block) -> tuple[Array, Array]:
    """Flat blocks of real values: quantized sides are always dequantized."""
    quantized = [side.info for side in (actual, expected) if side.info.quantization]
    # float32 would merge neighbouring steps of two wide quantized tensors.
    wide = len(quantized) == 2 and actual.info.dtype.itemsize > 2
    real = np.longdouble if wide else np.float32
    return _real(actual, block, real), _real(expected, block, real)


def common_dtype(actual: Array, expected: Array) -> Dtype:
    """One in which no two different values become equal."""
    dtype = np.result_type(actual, expected, np.float64)
    for side in (actual, expected):
        wide = side.dtype.kind in "iu" and side.itemsize == 8
        if wide and max(-int(side.min()), int(side.max())) > _EXACT_INTEGERS:
            return np.promote_types(dtype, np.longdouble)
    return dtype


def _real(side: Reader, block: Block, real: type) -> Array:
    values = contiguous(side.block(block))
    if side.info.quantization is not None:
        values = side.info.quantization.dequantize(values, block, real)
    return widened(values.reshape(-1))


def _described(info: TensorInfo) -> str:
    return f"{info.shape} as {info.layout}" if info.layout else str(info.shape)

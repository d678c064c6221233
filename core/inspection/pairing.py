"""Lining the expected values up with a tensor's, element for element."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from core.blocks import Block, contiguous
from core.definition import define
from core.dtypes import Array, widened
from core.errors import Misfit
from core.formats.array_file import ArrayFile
from core.inspection.part import Part
from core.layout import check_own_order, fitted, shape_for_layout
from core.loader import LoadOptions, element_dtype
from core.reader import Reader
from core.selection import Selection
from core.tensor import TensorInfo


def describe_expected(part: Part, file: ArrayFile, options: LoadOptions) -> TensorInfo:
    """The elements of a file, in the part's axis order. It is checked as a load would be."""
    ours, layout = part.reader.info, options.layout
    dtype = element_dtype(file, options.dtype, ours)
    fitted(ours, file.shape, layout)
    shape = shape_for_layout(file.shape, layout) if layout else file.shape
    stored = replace(define(dtype, shape[::-1] if file.fortran_order else shape), dtype=dtype)
    info = replace(stored.transposed() if file.fortran_order else stored, layout=layout)
    info = fitted(info, ours.shape, (layout and ours.layout) or None)
    if options.quantization is not None:
        return replace(info, quantization=options.quantization.checked(dtype, info.shape))
    return replace(info, quantization=ours.quantization if dtype.kind in "iu" else None)


def line_up(
    tensor: Reader, other: Reader, selection: Selection, layout: str | None
) -> tuple[Part, Reader]:
    """The same selection of two tensors, matched by axis name where both have names."""
    if other.info.layout not in (None, layout):
        check_own_order(tensor.info, layout)
    tensor, other = tensor.named(layout), other.named(layout)
    part = Part.of(tensor, selection)
    ours = part.reader.info
    by_name = bool(tensor.info.layout and other.info.layout)
    theirs = Part.of(other, selection.by_name(tensor.info) if by_name else selection).reader.info
    try:
        lined_up = fitted(theirs, ours.shape, (theirs.layout and ours.layout) or None)
    except Misfit as error:
        raise type(error)(
            f"{ours.name} has shape {_described(ours)}, but {theirs.name} has "
            f"{_described(theirs)}; {_way_to_fit(ours, theirs)}"
        ) from None
    return part, other.over(lined_up)


def real_values(actual: Reader, expected: Reader) -> Callable[[Reader, Block], Array]:
    """How to read flat blocks of either side. A quantized one is always dequantized."""
    both_quantized = actual.info.quantization and expected.info.quantization
    # float32 would merge neighbouring steps of two wide quantized tensors.
    real = np.longdouble if both_quantized and actual.info.dtype.itemsize > 2 else np.float32

    def read(side: Reader, block: Block) -> Array:
        values = contiguous(side.block(block))
        if side.info.quantization is not None:
            values = side.info.quantization.dequantize(values, block, real)
        return widened(values.reshape(-1))

    return read


def _way_to_fit(ours: TensorInfo, theirs: TensorInfo) -> str:
    """A layout only helps where the same lengths stand in another order, or under other names."""
    lengths = [sorted(n for n in side.shape if n != 1) for side in (ours, theirs)]
    if lengths[0] != lengths[1]:
        return "compare tensors of equal shape, or select equal parts of them"
    if ours.layout and theirs.layout:
        return "axes match by name, so check that each layout is the right one"
    unnamed = " and ".join(side.name for side in (ours, theirs) if not side.layout)
    return f"give {unnamed} a layout, so that axes match by name"


def _described(info: TensorInfo) -> str:
    return f"{info.shape} as {info.layout}" if info.layout else str(info.shape)

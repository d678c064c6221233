"""The tensor that a file registers, and what it keeps of the one that it replaces."""

from dataclasses import replace

from core.definition import Padding, define
from core.errors import ShapeMismatch
from core.formats.array_file import ArrayFile
from core.hints import term
from core.layout import shape_for_layout
from core.loader import LoadOptions, element_dtype
from core.quantization import Quantization
from core.tensor import Shape, TensorInfo


def tensor_for(file: ArrayFile, options: LoadOptions, name: str) -> TensorInfo:
    """The dense tensor that a file describes. It has a layout only if the options give one."""
    dtype = options.dtype or element_dtype(file, None, None)
    shape = shape_for_layout(file.shape, options.layout) if options.layout else file.shape
    return define(dtype, shape, layout=options.layout, quantization=options.quantization, name=name)


def successor(
    old: TensorInfo, old_padding: Padding | None, file: ArrayFile, options: LoadOptions
) -> tuple[TensorInfo, Padding | None]:
    """What the load does not restate carries over, where it still applies."""
    dtype = options.dtype
    if dtype is None:
        converts = options.cast or options.quantize
        dtype = old.dtype if converts else element_dtype(file, None, old)
    shape = shape_for_layout(file.shape, options.layout) if options.layout else file.shape
    layout = options.layout or _kept_layout(old, shape)
    old_axes = _old_axes(old, shape, layout)
    padding = None
    if old_padding is not None and old_axes is not None:
        padding = tuple(old_padding[axis] for axis in old_axes)
    quantization = options.quantization
    if quantization is None and dtype == old.dtype:
        quantization = _kept_quantization(old, shape, old_axes)
    info = define(
        dtype, shape, layout=layout, padding=padding, quantization=quantization, name=old.name
    )
    return info, padding


def _kept_layout(old: TensorInfo, shape: Shape) -> str | None:
    """Another number of channels often means a file in another order, so that is not guessed."""
    if old.layout is None or len(shape) != len(old.shape):
        return None
    channels = old.layout.find("C")
    if channels >= 0 and shape[channels] != old.shape[channels]:
        raise ShapeMismatch(
            f"{old.name} is {old.shape} as {old.layout}, and in that order the file's shape "
            f"{shape} has {shape[channels]} channels, not {old.shape[channels]}",
            f"give the order of the file's axes anew, such as {term('layout', old.layout)}",
        )
    return old.layout


def _old_axes(old: TensorInfo, shape: Shape, layout: str | None) -> list[int] | None:
    """For each new axis the old one: by name if both have the same names, else by position."""
    if len(shape) != len(old.shape):
        return None
    if layout and old.layout and set(layout) == set(old.layout):
        return [old.layout.index(letter) for letter in layout]
    return list(range(len(shape)))


def _kept_quantization(
    old: TensorInfo, shape: Shape, old_axes: list[int] | None
) -> Quantization | None:
    quantization = old.quantization
    if quantization is None or quantization.axis is None:
        return quantization
    if old_axes is not None:
        axis = old_axes.index(quantization.axis)
        if shape[axis] == len(quantization.scales):
            return replace(quantization, axis=axis)
    raise ShapeMismatch(
        f"the {len(quantization.scales)} scales of {old.name} along axis {quantization.axis} do "
        f"not fit the file's shape {shape}",
        "give the quantization anew: with {scale=}, or by deleting and registering the tensor",
    )

"""Filling a tensor that exists from a .npy file, after Compute Library's `NumPyBinLoader`.

`plan_load` makes every check that needs only the header. Its `Payload` then moves the elements:
straight into a dense tensor, and block by block into any other.
"""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import ml_dtypes
import numpy as np

from core.blocks import Block, block_shape, blocks, box, copy
from core.casting import cast, check_plain_cast, is_plain_cast
from core.conversion import check_conversion
from core.dtypes import SMALL_FLOATS, Array, Dtype, as_bytes
from core.errors import DtypeMismatch, UnsupportedDtype
from core.formats.array_file import ArrayFile
from core.formats.npy import open_npy
from core.formats.stream import Stream
from core.hints import term
from core.layout import fitted, parse_layout
from core.limits import Limits
from core.quantization import Quantization
from core.reader import check_buffer_writable, check_writable
from core.selection import Selection
from core.tensor import Buffer, TensorInfo

_OR_REPLACE = ", or load with {replace} to register the name anew"
_BLOCK_BYTES = 512 << 10
_SCATTERED_BLOCK_BYTES = 8 << 20  # a transposing copy needs many rows at once to be fast


class LoadOptions(NamedTuple):
    selection: Selection = Selection()
    layout: str | None = None  # of the file's axes
    dtype: Dtype | None = None  # what a void file holds, and the dtype of a new tensor
    cast: bool = False
    quantize: bool = False
    replace: bool = False
    quantization: Quantization | None = None  # of a new tensor; one that exists must have it


@dataclass(slots=True)
class Payload:
    """A file's elements, and `target`: where they go, with its axes in the file's stored order."""

    file: ArrayFile
    dtype: Dtype  # the file's, with a void one resolved
    target: TensorInfo
    quantize: bool = False
    later_cast: Dtype | None = None  # the values must survive a cast to this

    @property
    def changes_values(self) -> bool:
        return self.dtype != self.target.dtype and self.dtype.newbyteorder("<") != self.target.dtype

    def uncast(self) -> Payload:
        """Without its cast, if a plain copy can make it later: casting holds up the upload."""
        if self.quantize or not is_plain_cast(self.dtype, self.target.dtype):
            return self
        as_stored = replace(self.target, dtype=self.dtype)
        return Payload(self.file, self.dtype, as_stored, later_cast=self.target.dtype)

    def blocks(self, most_bytes: int = _BLOCK_BYTES) -> Iterator[tuple[Block, Array]]:
        """The converted elements in the file's order. Each array lasts until the next."""
        target = self.target
        for block, values in self._stored_blocks(most_bytes):
            if self.quantize and target.quantization is not None:
                yield block, target.quantization.quantize(values, block, target.dtype)
            else:
                yield block, values if self.dtype == target.dtype else cast(values, target.dtype)

    def into(self, array: Array) -> None:
        """Fill an array of the target's shape and dtype."""
        if array.flags.c_contiguous and self.dtype == array.dtype:
            self._read(array)
            self.file.finish()
        elif array.flags.c_contiguous and not self.quantize:
            for block, values in self._stored_blocks(_BLOCK_BYTES):
                cast(values, array.dtype, box(array, block))
        else:
            most_bytes = _BLOCK_BYTES if self.changes_values else _SCATTERED_BLOCK_BYTES
            for block, values in self.blocks(most_bytes):
                copy(box(array, block), values)

    def _stored_blocks(self, most_bytes: int) -> Iterator[tuple[Block, Array]]:
        most = most_bytes // max(self.dtype.itemsize, self.target.dtype.itemsize)
        scratch = np.empty(min(most, self.target.count), self.dtype)
        for block in blocks(self.target.shape, most):
            shape = block_shape(block)
            values = scratch[: math.prod(shape)].reshape(shape)
            self._read(values)
            yield block, values
        self.file.finish()

    def _read(self, values: Array) -> None:
        self.file.readinto(as_bytes(values))
        if self.later_cast is not None:
            check_plain_cast(values, self.later_cast)


def plan_load(file: ArrayFile, tensor: TensorInfo, options: LoadOptions) -> Payload:
    dtype = element_dtype(file, options.dtype, tensor, options.cast)
    if options.quantization not in (None, tensor.quantization):
        raise DtypeMismatch(
            f"{tensor.name} is not registered with the quantization that comes with the file",
            "add {replace} to register the name anew",
        )
    if not options.selection.is_everything:
        tensor = tensor.select(options.selection.picks(tensor))
    check_conversion(dtype, tensor, options.cast, options.quantize)
    if options.dtype is not None and options.dtype not in (tensor.dtype, dtype):
        raise DtypeMismatch(f"dtype={options.dtype} is not {tensor.name}'s {tensor.dtype}")
    target = fitted(tensor, file.shape, options.layout, _OR_REPLACE)
    file.check_size()
    return Payload(
        file, dtype, target.transposed() if file.fortran_order else target, options.quantize
    )


def element_dtype(
    file: ArrayFile, stated: Dtype | None, tensor: TensorInfo | None, cast: bool = False
) -> Dtype:
    """A small float is saved as void, or as its bits: the caller or the tensor says which it is."""
    candidates = [dtype for dtype in SMALL_FLOATS if dtype.itemsize == file.dtype.itemsize]
    if not is_void(file.dtype):
        if stated is None or cast or file.dtype.kind != "u" or stated not in candidates:
            return file.dtype
        if not file.dtype.isnative:
            raise UnsupportedDtype(f"big-endian {stated} is not supported; save it little-endian")
        return stated
    meant = tensor.dtype if stated is None and tensor is not None else stated
    if meant is not None and meant in candidates:
        return meant
    what = f"the file's dtype is V{file.dtype.itemsize}, which is how np.save writes bfloat16"
    if file.dtype.itemsize == 1:
        what = (
            "the file's dtype is V1, which is how np.save writes the one-byte types of ml_dtypes "
            f"(convert these before saving: {', '.join(_unsupported_one_byte_types())})"
        )
    choice = " or ".join(term("dtype", dtype) for dtype in candidates)
    if tensor is not None and stated is None:
        raise DtypeMismatch(
            f"{what}, but {tensor.name} is {tensor.dtype}", f"add {choice}, and {{cast}}"
        )
    raise UnsupportedDtype(what, f"say what it holds with {choice}, or register the name first")


def _unsupported_one_byte_types() -> list[str]:
    exported = (getattr(ml_dtypes, name) for name in ml_dtypes.__all__)
    dtypes = [np.dtype(t) for t in exported if isinstance(t, type) and issubclass(t, np.generic)]
    return [dtype.name for dtype in dtypes if dtype.itemsize == 1 and dtype not in SMALL_FLOATS]


def is_void(dtype: Dtype) -> bool:
    return dtype.type is np.void


class NumPyBinLoader:
    """Loads one .npy file into tensors in plain buffers. A refused file changes nothing."""

    def __init__(self, path: str | os.PathLike[str], limits: Limits | None = None) -> None:
        self._path, self._limits = path, limits or Limits()

    def fill_tensor(
        self,
        tensor: TensorInfo,
        buffer: Buffer,
        *,
        layout: str | None = None,
        cast: bool = False,
        quantize: bool = False,
    ) -> None:
        """`layout` says in which order the file's axes stand; by default, the tensor's."""
        check_writable(tensor, tensor.may_overlap)
        options = LoadOptions(layout=layout and parse_layout(layout), cast=cast, quantize=quantize)
        with open(self._path, "rb") as raw:
            file = open_npy(Stream(raw, os.fstat(raw.fileno()).st_size), self._limits)
            payload = plan_load(file, tensor, options)
            view = payload.target.view(buffer)
            check_buffer_writable(view)
            if payload.changes_values:  # any value may be refused, so convert them all first
                converted = np.empty(view.shape, view.dtype)
                payload.into(converted)
                copy(view, converted)
            else:
                payload.into(view)

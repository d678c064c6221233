"""`astype` that refuses what would not survive: overflow, a fraction, NaN, an imaginary part."""

from typing import NoReturn

import ml_dtypes
import numpy as np

from core.blocks import blocks, box
from core.dtypes import SMALL_FLOATS, Array, Dtype, convert_floats, integer_range, is_float, widened
from core.errors import ValueOutOfRange

_CHECKED_AT_ONCE = 1 << 17

_WIDEN = "change the value, or use a wider dtype"
_ROUND = "round it first; or, into a quantized tensor, load real values with {quantize}"


def cast(values: Array, dtype: Dtype, out: Array | None = None) -> Array:
    out = np.empty(values.shape, dtype) if out is None else out
    if values.dtype.newbyteorder("<") == dtype:
        out[...] = values
    elif values.size:
        with np.errstate(over="ignore", invalid="ignore"):
            checked = _checked(np.asarray(widened(values)), dtype)
            if _halves(checked.dtype, dtype) and out.flags.c_contiguous:
                convert_floats(checked, out)
            else:
                out[...] = checked
    return out


def is_plain_cast(source: Dtype, target: Dtype) -> bool:
    """Whether it is `check_plain_cast` and then an assignment, with nothing else to see to."""
    if source == target or not source.isnative or source.kind == "b" or _halves(source, target):
        return False
    return _widens(source, target) or (source.char in "fd" and is_float(target))


def check_plain_cast(values: Array, dtype: Dtype) -> None:
    if not _widens(values.dtype, dtype):
        with np.errstate(over="ignore", invalid="ignore"):
            for block in blocks(values.shape, _CHECKED_AT_ONCE):
                _check_float(box(values, block), dtype)


def _halves(source: Dtype, target: Dtype) -> bool:
    """NumPy takes several times as long over this cast as the upload of its values does."""
    return source == np.float32 and target == np.float16


def _widens(source: Dtype, target: Dtype) -> bool:
    wider = source.itemsize < target.itemsize and target not in SMALL_FLOATS
    return wider and np.can_cast(source, target)


def _checked(values: Array, dtype: Dtype) -> Array:
    if dtype.kind == "c":
        _check_float(values.real, np.finfo(dtype).dtype)
        _check_float(values.imag, np.finfo(dtype).dtype)
        return values
    if values.dtype.kind == "c":
        _refuse_any(values.imag != 0, values, dtype, "it has an imaginary part")
        values = values.real
    (_check_integer if dtype.kind in "biu" else _check_float)(values, dtype)
    return values


def _check_integer(values: Array, dtype: Dtype) -> None:
    low, high = integer_range(dtype)
    for extreme in (values.min().item(), values.max().item()):  # Python compares these exactly
        if not low <= extreme <= high:
            _refuse(extreme, dtype, f"{dtype} holds the integers from {low} to {high}")
    if values.dtype.kind == "f":
        _refuse_any(np.trunc(values) != values, values, dtype, "it has a fraction", _ROUND)


def _check_float(values: Array, dtype: Dtype) -> None:
    if values.dtype.kind == "f" and dtype.itemsize >= values.itemsize:
        return
    bounds = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    lowest, largest = float(bounds.min), float(bounds.max)
    if lowest <= values.min().item() and values.max().item() <= largest:
        return
    if lowest > 0:
        _refuse_any(values < lowest, values, dtype, f"the smallest {dtype} is {lowest:g}")
    result = values.astype(dtype).astype(np.float64)
    lost = ~np.isfinite(result) & ~np.isnan(values) & (result != values)
    _refuse_any(lost, values, dtype, f"the largest {dtype} is {largest:g}")


def _refuse_any(
    refused: Array, values: Array, dtype: Dtype, reason: str, hint: str = _WIDEN
) -> None:
    if refused.any():
        _refuse(values[refused].flat[0].item(), dtype, reason, hint)


def _refuse(value: complex, dtype: Dtype, reason: str, hint: str = _WIDEN) -> NoReturn:
    raise ValueOutOfRange(f"{value} would not survive as {dtype}: {reason}", hint)

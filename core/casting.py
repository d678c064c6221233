"""`astype` that refuses what would not survive: overflow, a fraction, NaN, an imaginary part."""

from typing import NoReturn

import ml_dtypes
import numpy as np

from core.dtypes import Array, Dtype, integer_range, widened
from core.errors import ValueOutOfRange


def cast(values: Array, dtype: Dtype) -> Array:
    if values.dtype.newbyteorder("<") == dtype or values.size == 0:
        return values.astype(dtype, copy=False) if values.size else np.empty(values.shape, dtype)
    values = np.asarray(widened(values))
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype.kind == "c":
            _check_float(values.real, np.finfo(dtype).dtype)
            _check_float(values.imag, np.finfo(dtype).dtype)
            return values.astype(dtype)
        if values.dtype.kind == "c":
            _refuse_any(values.imag != 0, values, dtype, "it has an imaginary part")
            values = values.real
        if dtype.kind in "biu":
            return _to_integer(values, dtype)
        _check_float(values, dtype)
        return values.astype(dtype, copy=False)


def _to_integer(values: Array, dtype: Dtype) -> Array:
    low, high = integer_range(dtype)
    for extreme in (values.min().item(), values.max().item()):  # Python compares these exactly
        if not low <= extreme <= high:
            _refuse(extreme, dtype, f"{dtype} holds the integers from {low} to {high}")
    if values.dtype.kind == "f":
        _refuse_any(np.trunc(values) != values, values, dtype, "it has a fraction")
    return values.astype(dtype)


def _check_float(values: Array, dtype: Dtype) -> None:
    largest = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
    if values.dtype.kind == "f" and dtype.itemsize >= values.itemsize:
        return
    if -largest <= values.min().item() and values.max().item() <= largest:
        return
    result = values.astype(dtype).astype(np.float64)
    lost = ~np.isfinite(result) & ~np.isnan(values) & (result != values)
    _refuse_any(lost, values, dtype, f"the largest {dtype} is {largest:g}")


def _refuse_any(refused: Array, values: Array, dtype: Dtype, reason: str) -> None:
    if refused.any():
        _refuse(values[refused].flat[0].item(), dtype, reason)


def _refuse(value: complex, dtype: Dtype, reason: str) -> NoReturn:
    raise ValueOutOfRange(
        f"{value} would not survive as {dtype}: {reason}; mend the value, or use a wider dtype"
    )

"""The element types, and the ways to spell them."""

from collections.abc import Callable
from functools import cache
from typing import Any

import ml_dtypes
import numkong
import numpy as np
import numpy.typing as npt

from core.errors import UnsupportedDtype, quoted

type Array = npt.NDArray[Any]
type Dtype = np.dtype[Any]
type Allocator = Callable[[tuple[int, ...], Dtype], Array]  # such as np.empty

BFLOAT16: Dtype = np.dtype(ml_dtypes.bfloat16)
FLOAT8_E4M3: Dtype = np.dtype(ml_dtypes.float8_e4m3fn)
FLOAT8_E5M2: Dtype = np.dtype(ml_dtypes.float8_e5m2)
FLOAT8_E4M3_FNUZ: Dtype = np.dtype(ml_dtypes.float8_e4m3fnuz)
FLOAT8_E5M2_FNUZ: Dtype = np.dtype(ml_dtypes.float8_e5m2fnuz)
FLOAT8_E8M0: Dtype = np.dtype(ml_dtypes.float8_e8m0fnu)  # powers of two: no zero, and no sign
SMALL_FLOATS = (BFLOAT16, FLOAT8_E4M3, FLOAT8_E5M2, FLOAT8_E4M3_FNUZ, FLOAT8_E5M2_FNUZ, FLOAT8_E8M0)

_NUMPY_CODES = "b1 i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()  # noqa: SIM905
_NUMPY_DTYPES: list[Dtype] = [np.dtype(code) for code in _NUMPY_CODES]

DTYPES: dict[str, Dtype] = {dtype.name: dtype for dtype in (*_NUMPY_DTYPES, *SMALL_FLOATS)}
NAMES = {dtype: name for name, dtype in DTYPES.items()}  # `dtype.name` takes a microsecond

_SIZED = {order + code: np.dtype(code) for code in _NUMPY_CODES for order in ("", *"<>=|")}
_KSERVE = {
    **{name.upper(): dtype for name, dtype in DTYPES.items() if dtype.kind in "biu"},
    **{f"FP{bits}": DTYPES[f"float{bits}"] for bits in (16, 32, 64)},
    "BF16": BFLOAT16,
}
_SPELLINGS = DTYPES | _SIZED | _KSERVE


def parse_dtype(spelling: str | npt.DTypeLike) -> Dtype:
    """The little-endian dtype for a name, NumPy's sized spelling, KServe's name or a dtype."""
    name = spelling if isinstance(spelling, str) else np.dtype(spelling).name
    if name not in _SPELLINGS:
        raise UnsupportedDtype(f"{quoted(name)} is not a supported dtype; use {', '.join(DTYPES)}")
    return _SPELLINGS[name]


def is_float(dtype: Dtype) -> bool:
    return dtype.kind == "f" or dtype in SMALL_FLOATS


def integer_range(dtype: Dtype) -> tuple[int, int]:
    if dtype.kind == "b":
        return 0, 1
    bounds = np.iinfo(dtype)
    return bounds.min, bounds.max


def as_bytes(array: Array) -> memoryview:
    """The memory of a C-contiguous array, whatever its dtype."""
    return array.reshape(-1).view(np.uint8).data


def widened(values: Array) -> Array:
    """The same numbers in a native dtype that NumPy computes with at full speed."""
    dtype = values.dtype
    if not dtype.isnative:
        return widened(values.astype(dtype.newbyteorder("=")))
    if dtype.kind == "b":
        return np.minimum(values.view(np.uint8), 1)  # other writers store any non-zero byte
    if dtype.itemsize == 2 and is_float(dtype):
        return convert_floats(values, np.empty(values.shape, np.float32))
    if dtype.itemsize == 1 and is_float(dtype):
        real: Array = _float32_table(dtype).take(values.view(np.uint8), mode="wrap")
        return real
    return values


def convert_floats(values: Array, out: Array) -> Array:
    """Between float32 and a 16-bit float, into an array in C order, at ten times NumPy's speed."""
    if values.size:
        name: Any = NAMES[out.dtype]
        numkong.astype(values.reshape(-1), name, out=out.reshape(-1))
    return out


@cache
def _float32_table(dtype: Dtype) -> Array:
    codes = np.arange(256, dtype=np.uint8)
    with np.errstate(invalid="ignore"):
        return codes.view(dtype).astype(np.float32)

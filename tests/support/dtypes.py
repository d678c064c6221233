"""Every dtype of the service, for tests that run where `core` cannot be imported."""

import ml_dtypes
import numpy as np

_NUMPY = "b1 i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16"
_SMALL_FLOATS = [
    ml_dtypes.bfloat16,
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e5m2,
    ml_dtypes.float8_e4m3fnuz,
    ml_dtypes.float8_e5m2fnuz,
    ml_dtypes.float8_e8m0fnu,
]

DTYPES = {np.dtype(each).name: np.dtype(each) for each in [*_NUMPY.split(), *_SMALL_FLOATS]}


def random_bits(rng, shape, dtype):
    """Any bit pattern: NaNs with payloads, denormals and extremes among them."""
    dtype = np.dtype(dtype)
    raw = rng.integers(2 if dtype.kind == "b" else 256, size=(*shape, dtype.itemsize), dtype="u1")
    return raw.view(dtype).reshape(shape)


def same_number(got, expected):
    return type(got) is type(expected) and repr(got) == repr(expected)

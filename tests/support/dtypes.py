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

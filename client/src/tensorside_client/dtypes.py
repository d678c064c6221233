"""The service's names for dtypes. This needs no NumPy unless it is handed NumPy's objects."""

from typing import Any

SMALL_FLOATS = {  # NumPy has none of its own; their sizes in bytes
    "bfloat16": 2,
    "float8_e4m3fn": 1,
    "float8_e5m2": 1,
    "float8_e4m3fnuz": 1,
    "float8_e5m2fnuz": 1,
    "float8_e8m0fnu": 1,
}


def dtype_name(dtype: Any) -> str | None:
    """For a name, or a dtype of NumPy's or torch's."""
    if dtype is None or isinstance(dtype, str):
        return dtype
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    import numpy as np

    parsed = np.dtype(dtype)
    return str(parsed.name if parsed.isnative else parsed.str)

"""Whether values may go into a tensor as they are, and which of them may not."""

from collections.abc import Callable
from typing import Any

from core.dtypes import SMALL_FLOATS, Dtype, is_float
from core.errors import DtypeMismatch, InvalidRequest, TensorError
from core.hints import term
from core.tensor import TensorInfo


def check_conversion(
    dtype: Dtype, tensor: TensorInfo, cast: bool, quantize: bool, holder: str = "the file holds"
) -> None:
    """Another dtype than the tensor's takes `cast` or `quantize`."""
    if quantize and tensor.quantization is None:
        raise InvalidRequest(
            f"{tensor.name} has no quantization", "{quantize} needs a tensor registered with one"
        )
    if quantize and not is_float(dtype):
        raise DtypeMismatch(f"{holder} {dtype.name}", "{quantize} takes floats")
    if dtype == tensor.dtype or cast or quantize:
        return
    if dtype.newbyteorder("<") != tensor.dtype:
        raise DtypeMismatch(
            f"{holder} {dtype.name}, but {tensor.name} is {tensor.dtype}",
            _conversion_hint(dtype, tensor),
        )


def first_refused(values: Any, convert: Callable[[Any], object]) -> tuple[int, TensorError]:
    """The position of the first value that `convert` refuses, and why. It refuses at least one."""
    start, stop = 0, len(values)
    while True:
        middle = (start + stop + 1) // 2
        try:
            convert(values[start:middle])
        except TensorError as error:
            if middle == start + 1:
                return start, error
            stop = middle
        else:
            start = middle


def _conversion_hint(dtype: Dtype, tensor: TensorInfo) -> str:
    if tensor.quantization and is_float(dtype):
        return "add {quantize} to convert it"
    if dtype.kind in "iu" and is_float(tensor.dtype) and dtype.itemsize == tensor.dtype.itemsize:
        if tensor.dtype not in SMALL_FLOATS:
            as_bits = f"save the array's view as {tensor.dtype}"
        elif dtype.kind == "u":
            as_bits = f"add {term('dtype', tensor.dtype)}"
        else:
            as_bits = f"save its view as u{dtype.name}, and add {term('dtype', tensor.dtype)}"
        return f"if those are bit patterns, {as_bits}; only if they are numbers, add {{cast}}"
    return "add {cast} to convert it"

"""Single elements as JSON spells them, exactly and in both directions."""

import math

import numpy as np

from core.casting import cast
from core.dtypes import Array, Dtype
from core.errors import InvalidRequest, ValueOutOfRange, quoted

type Number = bool | int | float | complex
type SpelledReal = float | str
type Spelled = bool | int | float | str | list["Spelled"]

_NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


class Rounded(float):
    """A float whose digits, such as 9007199254740993.0, say another integer than it is."""


def spelled(value: Number) -> Spelled:
    """Non-finite floats become strings, and a complex number [real, imaginary]."""
    if isinstance(value, complex):
        return [spelled(value.real), spelled(value.imag)]
    return spelled_real(value)


def spelled_real(value: float) -> SpelledReal:
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def element(value: object, dtype: Dtype) -> Array:
    """A number, or its spelling, as a 0-d array; it is converted as `cast` does."""
    if isinstance(value, Rounded) and dtype.kind in "iu":
        raise ValueOutOfRange(
            f"as a float this is {int(value)}, which is not what its digits say; "
            "write it as an integer, with no point or exponent"
        )
    number: Number
    if isinstance(value, list | tuple) and len(value) == 2:
        number = complex(_as_float(_real(value[0])), _as_float(_real(value[1])))
    else:
        number = value if isinstance(value, complex) else _real(value)
    if isinstance(number, int) and not -(2**63) <= number < 2**64:
        if dtype.kind in "biu":
            raise ValueOutOfRange(f"{quoted(number)} is outside the range of {dtype}")
        number = _as_float(number)
    return cast(np.array([number]), dtype).reshape(())


def _real(value: object) -> int | float:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        value = _NON_FINITE.get(value, value)
    if not isinstance(value, int | float):
        raise InvalidRequest(
            'a value is a number, true, false, "NaN", "Infinity", "-Infinity" or '
            f"[real, imaginary]; got {quoted(value)}"
        )
    return value


def _as_float(number: float) -> float:
    try:
        return float(number)
    except OverflowError:
        raise ValueOutOfRange(f"{quoted(number)} is too large for any float") from None

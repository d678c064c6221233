"""Affine quantization: real = (q - zero_point) * scale, for a whole tensor or along one axis."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

from core.dtypes import Array, Dtype, integer_range, widened
from core.errors import InvalidRequest, ValueOutOfRange

type Rounding = Literal["away", "even"]  # of ties: as TFLite does, or as ONNX and PyTorch do

_FLOAT32 = np.finfo(np.float32)


@dataclass(frozen=True, slots=True)
class Quantization:
    """One scale and zero point for each position along `axis`, or one of each if it is None."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None
    rounding: Rounding = "away"
    _arrays: list[Array] = field(default_factory=list, init=False, compare=False, repr=False)

    @classmethod
    def of(
        cls,
        scale: float | Sequence[float] | Array,
        zero_point: int | Sequence[int] | Array | None = None,
        axis: int | None = None,
        rounding: Rounding = "away",
    ) -> Self:
        if rounding not in ("away", "even"):
            raise InvalidRequest('a quantization\'s rounding is "away" or "even"')
        scales, zeros = _plain(scale), _plain(zero_point)
        if isinstance(scales, Sequence) and axis is not None and not isinstance(zeros, int):
            zeros = [0] * len(scales) if zeros is None else zeros
            return cls(tuple(scales), tuple(zeros), axis, rounding)
        if isinstance(scales, Sequence) or isinstance(zeros, Sequence) or axis is not None:
            raise InvalidRequest(
                "quantization takes one scale and one zero_point, or a list of each with an axis"
            )
        return cls((scales,), (zeros or 0,), None, rounding)

    def to_fields(self) -> dict[str, Any]:
        """The arguments of `of`, as JSON can hold them."""
        fields: dict[str, Any]
        if self.axis is None:
            fields = {"scale": self.scales[0], "zero_point": self.zero_points[0]}
        else:
            fields = {"scale": self.scales, "zero_point": self.zero_points, "axis": self.axis}
        if self.rounding != "away":
            fields["rounding"] = self.rounding
        return fields

    def checked(self, dtype: Dtype, shape: tuple[int, ...]) -> Quantization:
        """This quantization with its axis counted from the front, if it suits such a tensor."""
        if dtype.kind not in "iu":
            raise InvalidRequest(f"only integer tensors are quantized, and this one is {dtype}")
        if not all(float(_FLOAT32.tiny) <= scale <= float(_FLOAT32.max) for scale in self.scales):
            raise InvalidRequest("a quantization scale must be positive, within float32's range")
        low, high = integer_range(dtype)
        if not all(low <= zero_point <= high for zero_point in self.zero_points):
            raise InvalidRequest(f"a zero_point for {dtype} must lie from {low} to {high}")
        if self.axis is None:
            return self
        if not -len(shape) <= self.axis < len(shape):
            raise InvalidRequest(f"the quantization axis {self.axis} is no axis of shape {shape}")
        if not len(self.scales) == len(self.zero_points) == shape[self.axis]:
            raise InvalidRequest(
                f"axis {self.axis} needs {shape[self.axis]} scales and as many zero points; "
                f"got {len(self.scales)} and {len(self.zero_points)}"
            )
        return replace(self, axis=self.axis % len(shape))

    def part(self, positions: Sequence[int], axis: int | None) -> Quantization:
        """What remains for these positions along the quantized axis, which is now `axis`."""
        scales = tuple(self.scales[position] for position in positions)
        zero_points = tuple(self.zero_points[position] for position in positions)
        return Quantization(scales, zero_points, axis, self.rounding)

    def dequantize(
        self, values: Array, index: Sequence[slice | int | Array], real: type = np.float32
    ) -> Array:
        """The real values, as runtimes compute them, of `values` = tensor[index]."""
        scale, zero_point = self._parameters(index)
        exact = _exact_float(values.dtype)
        steps = np.subtract(values, zero_point.astype(exact), dtype=exact)
        with np.errstate(over="ignore"):
            return np.asarray(steps.astype(real, copy=False) * scale.astype(np.float32))

    def quantize(self, values: Array, index: Sequence[slice | int | Array], dtype: Dtype) -> Array:
        """round(values / scale) + zero_point for tensor[index], clamped to the dtype."""
        scale, zero_point = self._parameters(index)
        values = widened(values)
        if np.isnan(values).any():
            raise ValueOutOfRange(
                "NaN has no quantized value; remove it from the file, or load it as floats"
            )
        # float32 divides in float32, as in Compute Library and NumPy, unless the result is wider.
        working = np.promote_types(values.dtype, _exact_float(dtype))
        low, high = integer_range(dtype)
        with np.errstate(over="ignore"):
            steps = np.asarray(np.divide(values, scale.astype(working), dtype=working))
        steps.clip(working.type(low - high), working.type(high - low), out=steps)
        if self.rounding == "even":
            np.rint(steps, out=steps)
        else:
            _round_half_away(steps)
        steps += zero_point.astype(working)
        return steps.clip(working.type(low), working.type(high), out=steps).astype(dtype)

    def _parameters(self, index: Sequence[slice | int | Array]) -> tuple[Array, Array]:
        if not self._arrays:
            self._arrays[:] = np.array(self.scales), np.array(self.zero_points, np.longdouble)
        scales, zero_points = self._arrays
        position = 0 if self.axis is None else index[self.axis]
        if self.axis is not None and isinstance(position, slice):
            along = (position, *[None] * (len(index) - self.axis - 1))
            return scales[along], zero_points[along]
        return scales[position], zero_points[position]


def _round_half_away(steps: Array) -> None:
    whole = np.trunc(steps)
    steps -= whole
    steps += steps
    np.trunc(steps, out=steps)  # now -1, 0 or 1: adding 0.5 would misround 0.49999997
    steps += whole


def _plain(numbers: object) -> Any:
    return numbers.tolist() if isinstance(numbers, np.ndarray | np.generic) else numbers


def _exact_float(integers: Dtype) -> Dtype:
    """The smallest float that holds every difference of two such integers."""
    return np.dtype({4: np.float64, 8: np.longdouble}.get(integers.itemsize, np.float32))

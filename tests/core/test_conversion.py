"""Casts, quantization and copies between strides."""

import itertools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from core import Quantization, TensorError
from core.blocks import blocks, copy
from core.casting import cast, is_plain_cast
from core.dtypes import DTYPES, FLOAT8_E8M0, SMALL_FLOATS, is_float, widened
from tests.support import arrays
from tests.support.api import assert_same
from tests.support.dtypes import same_number

EDGES = [0, 1, -1, 2, 127, 128, -129, 255, 256, 448, 480, 57344, 65504, 65520, 2**31, 2**32]
EDGES += [2**53 + 1, 2**63 - 1, 2**63, -(2**63), 2**64 - 1, 0.5, -0.0, 1e-50, 3.4e38, 1e39, 1e308]
EDGES += [2.0**64, math.inf, -math.inf, math.nan, 1j, complex(1, 1e39), complex(3, 0)]


def survives(value, converted):
    """Judged with Python's exact numbers."""
    result = converted.item()
    if converted.dtype.kind in "biu":
        return result == value
    if value.imag != 0 and converted.dtype.kind != "c":
        return False
    if converted.dtype == FLOAT8_E8M0 and value.real < 2.0**-127:  # it has no zero to round to
        return False
    pairs = (value.real, result.real), (value.imag, result.imag)
    return all(math.isnan(was) or math.isfinite(now) or was == now for was, now in pairs)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("source", DTYPES)
def test_a_cast_is_astype_or_a_refusal(source):
    for edge, target in itertools.product(EDGES, DTYPES.values()):
        values = np.array([edge]).astype(source)
        exact = values.astype("f8") if is_float(values.dtype) else values
        expected = (exact if target.kind == "c" else exact.real).astype(target)
        if survives(values.item(), expected):
            assert same_number(cast(values, target).item(), expected.item())
        else:
            with pytest.raises(TensorError, match="would not survive"):
                cast(values, target)


@pytest.mark.parametrize("dtype", [DTYPES["float16"], *SMALL_FLOATS], ids=str)
def test_every_small_float_widens_exactly(dtype):
    every = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)
    with np.errstate(invalid="ignore"):
        expected = every.astype("f4")
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(widened(every), expected)
    assert_same(widened(every[finite]), expected[finite])
    assert_same(widened(every[finite][::-3]), expected[finite][::-3])
    assert ml_dtypes.finfo(dtype).max == widened(every[finite]).max()


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_quantizing_rounds_ties_away_from_zero_and_clamps(dtype):
    bounds, zero_point = np.iinfo(dtype), 3
    steps = [0.5, -0.5, 1.5, 2.5, -2.5, 0.49999997, 124.5, 2.0**31, 2.0**63, 1e30, -1e30]
    values = np.array([*steps, np.inf, -np.inf], "f4") / 4

    def expected(value):
        quotient = Fraction(min(max(value, -1e35), 1e35)) * 4
        rounded = int(abs(quotient) + Fraction(1, 2)) * (1 if value > 0 else -1)
        return min(max(rounded + zero_point, bounds.min), bounds.max)

    got = Quantization.of(0.25, zero_point).quantize(values, [slice(None)], np.dtype(dtype))
    assert got.tolist() == [expected(value) for value in values.tolist()]


def test_nan_has_no_quantized_value():
    with pytest.raises(TensorError, match="NaN"):
        Quantization.of(1.0).quantize(np.array([1, np.nan]), [slice(None)], np.dtype("i1"))


def test_dequantizing_does_not_wrap():
    stored = np.array([0, 255], "u1")
    assert Quantization.of(0.5, 200).dequantize(stored, [slice(None)]).tolist() == [-100, 27.5]


@pytest.mark.parametrize("seed", range(6))
def test_a_copy_between_any_two_views_is_numpy_s(seed):
    rng = np.random.default_rng(seed)

    def some_view(shape, dtype):
        order, steps = rng.permutation(len(shape)), rng.choice([1, 1, 1, 1, -1, 2], len(shape))
        stored = [shape[at] * abs(step) + rng.integers(2) for at, step in zip(order, steps)]  # noqa: B905
        whole = arrays.random_bits(rng, stored, dtype)
        view = whole[tuple(slice(None, None, step) for step in steps)].transpose(order.argsort())
        return view[tuple(map(slice, shape))], whole

    for _ in range(40):
        dtype = arrays.random_dtype(rng)
        shape = arrays.random_shape(rng, range(1, 5), (1, 2, 3, 5, 16, 33, 64, 130, 700))
        if math.prod(shape) > 600_000:
            continue
        (target, whole), (source, _) = some_view(shape, dtype), some_view(shape, dtype)
        if rng.random() < 0.15:
            source = np.broadcast_to(source[..., :1], shape)
        before = target.copy()
        untouched = whole.tobytes()
        copy(target, source)
        assert_same(target, source)
        target[...] = before
        assert whole.tobytes() == untouched


@pytest.mark.parametrize("shape", [(), (0, 3), (7,), (3, 1, 5), (4, 6, 5)])
@pytest.mark.parametrize("most", [1, 4, 13, 1000])
def test_blocks_cover_an_array_once_in_c_order(shape, most):
    array = np.arange(math.prod(shape)).reshape(shape)
    pieces = [array[block].ravel().tolist() for block in blocks(shape, most)]
    assert list(itertools.chain(*pieces)) == list(range(array.size))
    assert all(len(piece) <= most for piece in pieces)


@pytest.mark.parametrize("dtype", SMALL_FLOATS, ids=str)
def test_values_beside_a_tie_are_rounded_once(dtype):
    codes = np.arange(256**dtype.itemsize // 2, dtype=f"u{dtype.itemsize}")
    steps = widened(codes.view(dtype))
    steps = steps[np.isfinite(steps)].astype("f8")
    ties = (steps[:-1] + steps[1:]) / 2
    for sign in (1,) if dtype == FLOAT8_E8M0 else (1, -1):
        assert_same(cast(sign * np.nextafter(ties, 0), dtype), (sign * steps[:-1]).astype(dtype))
        assert_same(
            cast(sign * np.nextafter(ties, np.inf), dtype), (sign * steps[1:]).astype(dtype)
        )


def test_a_large_integer_is_rounded_once():
    assert cast(np.array([2**62 + 2**54 + 1]), DTYPES["bfloat16"]).item() == 2**62 + 2**55


def test_float32_becomes_float16_bit_for_bit_as_in_numpy():
    steps = np.arange(0x7C00, dtype="u2").view("f2").astype("f4")
    ties = (steps[:-1] + steps[1:]) / 2
    values = np.concatenate([steps, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    values = np.concatenate([values, -values, [1e-45, 65519.99, np.inf, -np.inf]], dtype="f4")
    for some in (values, values[::-7], values[:3], values[5].reshape(())):
        assert_same(cast(some, DTYPES["float16"]), some.astype("f2"))
    nans = np.array([0x7F800001, 0x7FC00000, 0xFF800100] * 11, "u4").view("f4")
    assert np.isnan(cast(nans, DTYPES["float16"])).all()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("source", [DTYPES["float16"], DTYPES["int8"], *SMALL_FLOATS], ids=str)
def test_a_cast_that_is_not_checked_keeps_every_value(source):
    every = np.arange(256**source.itemsize, dtype=f"u{source.itemsize}").view(source)
    for target in DTYPES.values():
        if is_plain_cast(source, target):
            np.testing.assert_array_equal(every.astype(target).astype("c16"), every.astype("f8"))

"""Default tolerances, `min_snr`, `by`, and figures at the ends of each type's range."""

import math

import numpy as np
import pytest

from core import Quantization, Selection, TensorError
from core.dtypes import SMALL_FLOATS
from core.inspection.comparison import compare
from core.inspection.pairing import line_up
from core.inspection.tolerance import Tolerance
from core.limits import Limits
from tests.support.arrays import reader_of
from tests.support.dtypes import random_bits


def compared(actual, expected, by=None, **tolerance):
    sides = [reader_of(x) if isinstance(x, np.ndarray) else x for x in (actual, expected)]
    return compare(*line_up(*sides, Selection(), None), Tolerance(**tolerance), Limits(), by)


def check_against_float64(found, actual, expected, rtol, atol):
    a, b = actual.astype("f8"), expected.astype("f8")
    errors = np.abs(a - b)
    with np.errstate(all="ignore"):
        relative = np.fmax.reduce(errors / np.abs(b), axis=None, initial=0)
    assert found["mismatches"] == np.sum(~np.isclose(a, b, rtol, atol))
    assert found["max_abs_error"] == errors.max()
    assert float(found["max_rel_error"]) == relative
    assert found["atol_needed"] == pytest.approx(
        max((errors - rtol * np.abs(b)).max(), 0), 1e-15, 0
    )
    assert np.allclose(a, b, rtol, found["atol_needed"])
    return list(np.unravel_index(errors.argmax(), errors.shape))


@pytest.mark.parametrize("dtypes", ["i8 i8", "i4 u8", "u4 i4"])
def test_integers_must_be_equal(dtypes):
    ours, theirs = dtypes.split()
    ids, shifted = np.array([128001, 150000], ours), np.array([128000, 150001], theirs)
    assert compared(ids, shifted)["mismatches"] == 2
    assert not compared(ids, shifted, min_snr=20)["close"]
    assert not compared(ids, shifted, atol=0.5)["close"]  # and rtol is still 0
    assert compared(ids, shifted, atol=1)["close"]
    assert compared(ids, shifted, rtol=1e-5)["close"]
    assert compared(ids, ids.astype(theirs), min_snr=20)["close"]


def test_quantized_integers_have_the_defaults_of_floats():
    steps = Quantization.of(0.5)
    ours, theirs = (reader_of(np.array([x], "i4"), None, steps) for x in (1_000_000, 1_000_001))
    assert compared(ours, theirs)["close"]
    assert compared(ours, theirs, min_snr=100)["close"]
    tiny = reader_of(np.array([3], "i1"), None, Quantization.of(1e-10))
    assert not compared(np.zeros(1), tiny)["close"]


@pytest.mark.parametrize("scale", [1e-9, 1e-30, 1e-300, 1e-320])
def test_zeros_do_not_pass_for_tiny_values(scale):
    expected = np.array([1, -2, np.inf, np.nan]) * scale
    zeros = np.array([0, 0, np.inf, np.nan])
    assert compared(zeros, expected)["mismatches"] == 2
    assert compared(zeros, expected, rtol=0.1)["mismatches"] == 2
    assert compared(zeros, expected, atol=1e-8)["close"]
    assert compared(expected * (1 + 1e-6), expected)["close"]


@pytest.mark.parametrize(("largest", "atol"), [(0, 1e-8), (1e-6, 1e-11), (1e-3, 1e-8), (-50, 1e-8)])
def test_the_default_atol_follows_the_largest_expected_value_wherever_it_lies(largest, atol):
    expected = np.zeros(300_000)
    expected[-1] = largest
    actual = expected.copy()
    actual[:2] = 0.99 * atol, 1.01 * atol
    assert compared(actual, expected)["mismatches"] == 1


def test_min_snr_replaces_the_rule_for_elements():
    expected = np.random.default_rng(0).normal(size=5000).astype("f4")
    actual = expected * np.float32(1.01)
    found = compared(actual, expected, min_snr=39)
    assert (found["close"], found["mismatches"]) == (True, 0)
    assert found["snr_db"] == pytest.approx(40, abs=1e-3)
    assert not compared(actual, expected, min_snr=41)["close"]
    assert not compared(actual, np.zeros_like(actual), min_snr=-100)["close"]
    actual[7] = expected[7] = -np.inf
    assert compared(actual, expected, min_snr=39)["close"]
    actual[8] = np.nan
    found = compared(actual, expected, min_snr=-100)
    assert (found["close"], found["mismatches"], found["snr_db"]) == (False, 1, "-Infinity")
    with pytest.raises(TensorError, match="min_snr"):
        Tolerance(atol=0, min_snr=40)


@pytest.mark.parametrize("shape", [(5, 4, 3), (300, 40, 70)])
@pytest.mark.parametrize("axis", [0, 2])
def test_by_gives_each_position_the_figures_of_its_own_comparison(shape, axis):
    rng = np.random.default_rng(0)
    expected = rng.normal(size=shape).astype("f4")
    actual = expected + rng.normal(0, 1e-3, shape).astype("f4")
    found = compared(actual, expected, str(axis), rtol=1e-3, atol=1e-3)
    assert len(found["by"]) == shape[axis]
    for at in (0, shape[axis] - 1):
        channel = found["by"][at]
        sides = actual.take(at, axis), expected.take(at, axis)
        index = check_against_float64(channel, *sides, 1e-3, 1e-3)
        assert channel["worst"]["index"] == [*index[:axis], at, *index[axis:]]
    assert sum(channel["mismatches"] for channel in found["by"]) == found["mismatches"]


@pytest.mark.parametrize("scale", [1, 1e-20, 1e-38, 1e-42, 1e25, 1e37])
@pytest.mark.parametrize(
    ("rtol", "atol"), [(0, 0), (1e-5, 0), (0, 1e-3), (0.3, 0.1), (3, 1e-9), (1e-40, 0), (1e9, 1)]
)
def test_float32_is_judged_as_in_float64_even_on_the_tolerance(scale, rtol, atol):
    rng, count, atol = np.random.default_rng(1), 30_000, atol * scale
    expected = (rng.normal(size=count) * scale * (rng.random(count) < 0.9)).astype("f4")
    allowed = atol + rtol * np.abs(expected.astype("f8"))
    edge = (expected + rng.choice([-1, 1], count) * allowed).clip(-3e38, 3e38).astype("f4")
    beside = np.nextafter(edge, rng.choice([-np.inf, np.inf], count).astype("f4"))
    for actual in (edge, beside, np.where(rng.random(count) < 1e-3, beside, expected)):
        found = compared(actual, expected, rtol=rtol, atol=atol)
        assert found["worst"]["index"] == check_against_float64(found, actual, expected, rtol, atol)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_a_comparison_of_many_tasks(dtype):
    rng = np.random.default_rng(0)
    expected = (rng.standard_normal(4_500_000, "f4") * 20).astype(dtype)
    actual = (expected + rng.standard_normal(len(expected), "f4")).astype(dtype)
    found = compared(actual, expected, rtol=0.05, atol=0.5)
    assert found["worst"]["index"] == check_against_float64(found, actual, expected, 0.05, 0.5)
    a, b = actual.astype("f8"), expected.astype("f8")
    assert found["cosine"] == pytest.approx(a @ b / math.sqrt(a @ a * (b @ b)), 1e-12)
    assert found["snr_db"] == pytest.approx(10 * math.log10(b @ b / ((a - b) @ (a - b))), 1e-8)


@pytest.mark.parametrize("exponent", [1020, 1006, 520, -520, -1010])
@pytest.mark.parametrize("dtype", ["f8", "c16"])
def test_ratios_do_not_depend_on_the_magnitude(exponent, dtype):
    rng = np.random.default_rng(0)
    expected = rng.normal(size=40_000).astype(dtype)
    actual = expected + rng.normal(0, 0.1, len(expected))
    plain = compared(actual, expected, rtol=0.1, atol=0)
    scaled = compared(actual * 2.0**exponent, expected * 2.0**exponent, rtol=0.1, atol=0)
    for key in ("cosine", "snr_db", "max_rel_error", "mismatches"):
        assert scaled[key] == pytest.approx(plain[key], 1e-9)


def test_errors_beyond_the_range_of_float64():
    found = compared(np.array([1e308, 1.5e308]), np.array([-1e308, -1.5e308]))
    assert (found["mismatches"], found["worst"]["index"]) == (2, [1])
    assert (found["cosine"], found["max_rel_error"]) == (-1, 2)
    assert found["snr_db"] == pytest.approx(-20 * math.log10(2))
    assert compared(np.array([1, 1e-200]), np.array([1, 2e-200]))["snr_db"] == pytest.approx(4000)
    assert compared(np.array([1e-200, 0]), np.array([1.0, 0]))["cosine"] == 1


@pytest.mark.parametrize("dtype", SMALL_FLOATS, ids=str)
def test_small_floats_are_compared_by_their_numbers(dtype):
    values = random_bits(np.random.default_rng(0), (5000,), dtype)
    with np.errstate(invalid="ignore"):
        wide = values.astype("f8")
    assert compared(values, wide, rtol=0, atol=0)["close"]
    changed = np.isfinite(wide) & (wide != 0)
    assert compared(values, wide * 2, rtol=0, atol=0)["mismatches"] == changed.sum()


@pytest.mark.parametrize(
    ("ours", "theirs", "advice"),
    [
        (((2, 3, 4), "HWC"), ((2, 3, 5), "HWC"), "equal shape"),
        (((2, 3, 4), None), ((2, 3, 5), None), "equal shape"),
        (((2, 3, 4), "HWC"), ((2, 3, 4), "CHW"), "each layout is the right one"),
        (((2, 3, 4), "HWC"), ((4, 2, 3), None), "a layout, so that"),
    ],
)
def test_shapes_that_differ_get_advice_that_would_help(ours, theirs, advice):
    sides = [reader_of(np.ones(shape), layout) for shape, layout in (ours, theirs)]
    with pytest.raises(TensorError, match=advice):
        compared(*sides)

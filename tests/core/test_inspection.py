"""Statistics, comparison and pictures, beside NumPy in float64."""

import math

import numpy as np
import pytest

from core import Quantization, Reader, Selection, TensorError, define
from core.cancellation import caller_is_gone
from core.dtypes import DTYPES, SMALL_FLOATS, is_float
from core.errors import Cancelled
from core.inspection import comparison
from core.inspection.part import Part
from core.inspection.picture import Drawing, draw
from core.inspection.scale import GAP, LEVELS, NAN, NEGINF, POSINF
from core.inspection.statistics import summarize
from core.inspection.tolerance import Tolerance
from core.limits import Limits
from tests.support import arrays

SPECIAL = [np.nan, np.inf, -np.inf, 0.0]


def whole(array, layout=None, quantization=None):
    return Part.of(arrays.reader_of(array, layout, quantization), Selection())


def compare(part, expected, rtol=None, atol=None, min_snr=None, by=None):
    comparison.check_not_empty(part)
    return comparison.compare(part, expected, Tolerance(rtol, atol, min_snr), Limits(), by)


def measurements(rng, shape, dtype):
    if not is_float(dtype) and dtype.kind != "c":
        return arrays.random_bits(rng, shape, dtype)
    values = rng.normal(rng.choice([0, 100]), 3, shape)
    odd = rng.random(shape) < rng.choice([0, 0, 1e-5, 0.2])
    values = np.where(odd, rng.choice(SPECIAL, shape), values)
    return (values + 2j if dtype.kind == "c" else values).astype(dtype)


def check_figures(found, values, indexes):
    """`indexes` has the index in the whole tensor of each of the `values`."""
    values, indexes = values.ravel(), indexes.reshape(values.size, indexes.shape[-1])
    wide = np.abs(values.astype("c16")) if values.dtype.kind == "c" else values.astype("f8")
    exact = values if values.dtype.kind in "iu" else wide
    finite = np.isfinite(wide)
    masks = {"nan": np.isnan(wide), "posinf": wide == np.inf, "neginf": wide == -np.inf}
    for key, mask in (masks | {"zeros": wide == 0, "count": wide.size * [1]}).items():
        assert found[key] == np.sum(mask), key
    for key, mask in (masks | {"nonfinite": ~finite}).items():
        assert found[f"first_{key}"] == (indexes[mask][0].tolist() if mask.any() else None)
    if not finite.any():
        assert {found[key] for key in ("min", "max", "mean", "std", "argmin", "argmax")} == {None}
        return
    exact, wide, indexes = exact[finite], wide[finite], indexes[finite]
    assert (found["min"], found["max"]) == (exact.min().item(), exact.max().item())
    assert found["argmin"] == indexes[exact.argmin()].tolist()
    assert found["argmax"] == indexes[exact.argmax()].tolist()
    noise = 1e-13 * np.abs(wide).max()
    assert found["mean"] == pytest.approx(wide.mean(), 1e-10, noise)
    assert found["std"] == pytest.approx(wide.std(), 1e-10, noise / 100)
    if "histogram" in found and wide.min() < wide.max():
        counts, edges = np.histogram(wide, len(found["histogram"]["counts"]))
        assert found["histogram"]["counts"].tolist() == counts.tolist()
        assert found["histogram"]["edges"].tolist() == edges.tolist()
    if "top" in found:
        ranked = sorted(range(len(exact)), key=lambda at: -exact[at].item())[:3]
        assert found["top"] == [
            {"index": indexes[at].tolist(), "value": exact[at].item()} for at in ranked
        ]


def all_indexes(shape):
    return np.moveaxis(np.indices(shape), 0, -1)


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=str)
def test_statistics_of_any_selection_of_any_tensor(dtype):
    rng = np.random.default_rng(dtype.num)
    for _ in range(40):
        shape = arrays.random_shape(rng, range(1, 5))
        layout = arrays.random_layout(rng, len(shape))
        info, buffer, _, _ = arrays.random_tensor(rng, dtype, shape, layout)
        info.view(buffer)[...] = values = measurements(rng, shape, dtype)
        index = arrays.random_index(rng, shape)
        part = Part.of(Reader(info, buffer), Selection(index=index))
        by = part.reader.info.layout[-1:] or None
        found = summarize(part, Limits(), 5, 3, by)
        values, indexes = values[(*index, ...)], all_indexes(shape)[index]
        check_figures(found, values, indexes)
        assert len(found.get("by", ())) == (values.shape[-1] if by else 0)
        for at, channel in enumerate(found.get("by", ())):
            check_figures(channel, values[..., at], indexes[..., at, :])


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "uint8", "int8", "int64"])
@pytest.mark.parametrize("shape", [(3, 330, 310), (400, 300, 3), (9, 20, 2048)])
def test_statistics_of_many_blocks(dtype, shape):
    rng = np.random.default_rng([len(dtype), *shape])
    values, indexes = measurements(rng, shape, DTYPES[dtype]), all_indexes(shape)
    check_figures(summarize(whole(values), Limits(), bins=17), values, indexes)
    for axis in (0, 2):
        channels = summarize(whole(values), Limits(), by=str(axis))["by"]
        for at in (0, shape[axis] // 2, shape[axis] - 1):
            check_figures(channels[at], values.take(at, axis), indexes.take(at, axis))


@pytest.mark.parametrize(
    "values",
    [
        1e9 + np.random.default_rng(0).normal(0, 1e-3, 300_000),
        (1e6 + np.random.default_rng(0).normal(0, 0.1, 300_000)).astype("f4"),
        np.full(300_000, 0.1, "f4"),
        np.full(300_000, 3e38, "f4"),
        np.full(300_000, 255, "u1"),
        np.array([2**64 - 1, 2**64 - 2, 3], "u8"),
        np.append(np.full(200_000, np.nan), [1.0, 2.0]),
        np.full(5, np.nan, "f4"),
        np.zeros(0, "f4"),
    ],
    ids="far far32 constant huge bytes uint64 late-finite all-nan empty".split(),  # noqa: SIM905
)
def test_statistics_where_naive_sums_fail(values):
    check_figures(summarize(whole(values), Limits()), values, all_indexes(values.shape))


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16", "complex64"])
@pytest.mark.parametrize("count", [1, 50, 200_000])
def test_comparison_is_isclose(dtype, count):
    rng = np.random.default_rng(count)
    for noise, rtol, atol in [(0, 0, 0), (1e-5, 1e-5, 1e-8), (0.02, 1e-2, 0), (1, 0, 1)]:
        expected = rng.normal(0, 3, count).astype(dtype)
        actual = (expected + rng.normal(0, noise, count)).astype(dtype)
        found = compare(whole(actual), arrays.reader_of(expected), rtol, atol)
        a, b = (side.astype("c16" if dtype == "complex64" else "f8") for side in (actual, expected))
        errors, close = np.abs(a - b), np.isclose(a, b, rtol, atol)
        assert (found["close"], found["mismatches"]) == (close.all(), np.sum(~close))
        assert found["max_abs_error"] == errors.max()
        assert found["worst"]["index"] == [errors.argmax()]
        assert found["max_rel_error"] == pytest.approx((errors / np.abs(b)).max())
        assert np.allclose(a, b, rtol, found["atol_needed"])
        assert not found["atol_needed"] or not np.allclose(a, b, rtol, found["atol_needed"] * 0.99)
        norm = np.linalg.norm
        assert found["cosine"] == pytest.approx(np.vdot(a, b).real / norm(a) / norm(b), 1e-12)
        snr = 20 * math.log10(norm(b) / norm(errors)) if errors.any() else "Infinity"
        assert found["snr_db"] == pytest.approx(snr)


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        (np.uint8(0), np.uint8(255), 255),
        (np.int64(2**62), np.int64(2**62 + 1), 1),
        (np.uint64(2**64 - 1), np.int64(-1), 2.0**64),
        (np.float32(0.1), np.float64(0.1), float(np.float32(0.1)) - 0.1),
        (np.float32(np.nan), np.float32(1), "Infinity"),
        (np.float32(1), np.float32(np.inf), "Infinity"),
        (np.float32(np.inf), np.float32(-np.inf), "Infinity"),
        (np.float32(np.inf), np.float32(np.nan), "Infinity"),
        (np.float32(3e38), np.float32(-3e38), 2 * float(np.float32(3e38))),
        (np.float32(np.nan), np.float16(np.nan), 0),
        (np.float32(-np.inf), np.float64(-np.inf), 0),
    ],
)
def test_a_comparison_never_passes_falsely(actual, expected, error):
    sides = [np.append(np.ones(70_000, side.dtype), side) for side in (actual, expected)]
    found = compare(whole(sides[0]), arrays.reader_of(sides[1]), 0, 0)
    assert (found["close"], found["max_abs_error"]) == (error == 0, error)
    assert found["mismatches"] == (error != 0)


def test_quantized_sides_are_compared_as_real_values():
    stored = np.array([2, 4, 6], "i1")
    ours = whole(stored, None, Quantization.of(0.5))
    assert compare(ours, arrays.reader_of(np.array([1.0, 2, 3])), 0, 0)["close"]
    assert not compare(ours, arrays.reader_of(stored, None, Quantization.of(0.25)), 0, 0)["close"]


def test_an_empty_comparison_is_refused():
    with pytest.raises(TensorError, match="no elements"):
        compare(whole(np.zeros(0)), arrays.reader_of(np.zeros(0)), 0, 0)


def levels(part, expected=None, **how):
    picture = draw(part, expected, Drawing(16_000_000, **how), np.empty)
    return picture.levels[picture.pixels]


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8", "int32", "float64"])
def test_a_heat_map_has_a_pixel_for_each_element(dtype):
    plane = np.random.default_rng(0).uniform(0, 250, (500, 400)).astype(dtype)
    wide = plane.astype("f8")
    expected = (wide - wide.min()) / np.ptp(wide) * (LEVELS - 1)
    assert np.abs(levels(whole(plane)) - expected).max() <= 0.501


@pytest.mark.parametrize("layout", ["HWC", "CHW"])
def test_shrinking_keeps_spikes_and_non_finite_values(layout):
    hwc = np.random.default_rng(0).normal(size=(999, 701, 1)).astype("f4")
    spots = {(5, 7): np.nan, (998, 700): np.inf, (400, 3): -np.inf, (77, 301): 50, (600, 9): -50}
    for place, value in spots.items():
        hwc[place] = value
    drawn = levels(whole(hwc if layout == "HWC" else hwc.transpose(2, 0, 1), layout), size=100)
    assert drawn.shape == (100, 71)
    assert [drawn[h // 10, w // 10] for h, w in spots] == [NAN, POSINF, NEGINF, LEVELS - 1, 0]


def test_a_sheet_has_the_channels_from_left_to_right():
    hwc = np.broadcast_to(np.array([0.0, 100, 251]), (2, 2, 3))
    sheet = levels(whole(hwc, "HWC"))
    assert sheet[::3, ::3].tolist() == [[0, 100], [251, GAP]]
    assert set(sheet[2]) == set(sheet[:, 2]) == {GAP}
    assert np.array_equal(levels(whole(hwc[None]), by="3"), sheet)


def test_bytes_are_drawn_as_the_colours_that_they_are():
    chw = arrays.random_bits(np.random.default_rng(0), (3, 300, 200), "u1")
    picture = draw(whole(chw, "CHW"), None, Drawing(10**6, rgb=True), np.empty)
    assert np.array_equal(picture.pixels[..., :3], chw.transpose(1, 2, 0))


def test_an_error_map_shows_where_two_tensors_part():
    expected = np.ones((4, 5))
    actual = expected.copy()
    actual[1, 2], actual[3, 3] = 3, np.nan
    drawn = levels(whole(actual), arrays.reader_of(expected))
    assert (drawn[1, 2], drawn[3, 3], np.count_nonzero(drawn)) == (LEVELS - 1, POSINF, 2)


@pytest.mark.parametrize("exponent", [1021, 1006, 520, -520, -1010, -1060])
@pytest.mark.parametrize("mean", [0, 1])
def test_statistics_and_pictures_do_not_depend_on_the_magnitude(exponent, mean):
    values = mean + np.random.default_rng(0).integers(-1000, 1000, (600, 500)) / 256
    plain, scaled = whole(values), whole(np.ldexp(values, exponent))
    wanted, found = (summarize(part, Limits(), bins=8, by="0") for part in (plain, scaled))
    for was, now in [(wanted, found), (wanted["by"][7], found["by"][7])]:
        for key in ("min", "max", "mean", "std"):
            assert now[key] == pytest.approx(math.ldexp(was[key], exponent), 1e-10, 5e-324)
        assert now["histogram"]["counts"].tolist() == was["histogram"]["counts"].tolist()
    for how in ({}, {"percentile": 90}):
        assert np.abs(levels(scaled, **how) - levels(plain, **how)).max() <= 1
    assert np.mean(levels(scaled, size=100) == levels(plain, size=100)) > 0.99


@pytest.mark.parametrize("value", [1.7976931348623157e308, -1e303, 1e17, 5e-324])
def test_a_constant_has_no_spread_and_one_full_bin(value):
    found = summarize(whole(np.full(300_000, value)), Limits(), bins=4)
    assert (found["mean"], found["std"]) == (value, 0)
    assert sorted(found["histogram"]["counts"]) == [0, 0, 0, 300_000]
    assert np.isfinite(found["histogram"]["edges"]).all()


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "int32"])
@pytest.mark.parametrize("bins", [1, 10, 64, 255, 256, 5000])
def test_values_on_and_beside_the_edges_fall_as_in_numpy(dtype, bins):
    rng = np.random.default_rng(bins)
    for low, high in [(-30, 30), (0, 77), (1000, 1100), (-3e6, 1)]:
        on = rng.choice(np.linspace(low, high, bins + 1), 20_000)
        beside = on * (1 + rng.integers(-2, 3, len(on)) * 2.0 ** rng.choice([-24, -53], len(on)))
        values = np.concatenate([[low, high, low], beside, rng.uniform(low, high, 50_000)])
        values = values.clip(low, high).astype(dtype)
        found = summarize(whole(values), Limits(), bins)["histogram"]
        counts, edges = np.histogram(values.astype("f8"), bins)
        assert found["counts"].tolist() == counts.tolist()
        assert found["edges"].tolist() == edges.tolist()


def test_statistics_of_many_tasks():
    values = np.random.default_rng(0).integers(-999, 999, (70_000, 70)).astype("f4")
    values[[40_000, 69_000], 5], values[50_000, 69] = np.nan, -np.inf
    found = summarize(whole(values), Limits(), bins=9, top=3, by="1")
    for at in (5, 69):
        check_figures(found["by"][at], values[:, at], np.c_[:70_000, np.full(70_000, at)])
    finite = values[np.isfinite(values)].astype("f8")
    assert (found["nan"], found["first_nonfinite"]) == (2, [40_000, 5])
    assert found["zeros"] == np.sum(finite == 0)
    assert (found["mean"], found["std"]) == pytest.approx((finite.mean(), finite.std()), 1e-10)
    assert found["histogram"]["counts"].tolist() == np.histogram(finite, 9)[0].tolist()
    assert [one["index"] for one in found["top"]] == np.argwhere(values == 998)[:3].tolist()
    assert found["argmax"] == found["top"][0]["index"]


@pytest.mark.parametrize(
    "work",
    [
        lambda part: summarize(part, Limits()),
        lambda part: summarize(part, Limits(), bins=4, top=2, by="0"),
        lambda part: compare(part, part.reader),
        lambda part: compare(part, part.reader, min_snr=1),
        lambda part: levels(part, size=10),
    ],
)
def test_work_stops_when_its_caller_has_gone(work):
    """The tensor is a trillion zeros, so any step that went on to its end would take hours."""
    info = define("float32", (2**10, 2**30), strides=(0, 0))
    answers = iter([False, False, True])
    with caller_is_gone.set(answers.__next__), pytest.raises(Cancelled):
        work(Part.of(Reader(info, bytes(4)), Selection()))


@pytest.mark.parametrize("shape", [(700_001,), (700_001, 1), (3, 300_000)])
@pytest.mark.parametrize("size", [7, 1000, 50_000])
def test_a_long_axis_shrinks_to_its_spikes(shape, size):
    values = np.zeros(shape, "f4")
    places = np.array([0, 262_143, 262_144, 299_999])
    values.reshape(-1)[places] = 1
    picture = draw(whole(values), None, Drawing(10**6, size=size), np.empty)
    spikes = np.flatnonzero(picture.levels[picture.pixels])
    assert set(spikes) == set(places // picture.shrink)


@pytest.mark.parametrize(("shape", "accuracy"), [((100, 101), 0), ((1500, 1000), 0.02)])
def test_a_percentile_scale_ignores_an_outlier(shape, accuracy):
    values = np.random.default_rng(0).normal(0, 2, shape).astype("f4")
    values[3, 4], values[5, 6] = 1750, np.nan
    picture = draw(whole(values), None, Drawing(10**7, percentile=99), np.empty)
    wanted = np.nanpercentile(values, [1, 99], method="nearest")
    assert [picture.low, picture.high] == pytest.approx(wanted, accuracy, 0)
    assert (picture.pixels[3, 4], picture.pixels[5, 6]) == (LEVELS - 1, NAN)
    assert len(np.unique(picture.pixels)) > 200
    assert draw(whole(values), None, Drawing(10**7, low=0, percentile=100), np.empty).high == 1750


@pytest.mark.parametrize("dtype", SMALL_FLOATS, ids=str)
def test_every_small_float_is_counted_and_drawn_as_its_number(dtype):
    every = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype).reshape(16, -1)
    with np.errstate(invalid="ignore"):
        check_figures(summarize(whole(every), Limits(), 5, 3), every, all_indexes(every.shape))
        assert np.array_equal(levels(whole(every)), levels(whole(every.astype("f4"))))

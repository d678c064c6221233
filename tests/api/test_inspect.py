"""stats, compare and image."""

import io

import numpy as np
import pytest
from PIL import Image

from tests.support.api import counting, load, npy, ok, refused, register, url

VALUES = np.random.default_rng(0).normal(size=(1, 6, 8, 3)).astype("float32")
SPOILED = VALUES.copy()
SPOILED[0, 1, 2, 1], SPOILED[0, 2, 0, 2], SPOILED[0, 5, 7, 1] = np.nan, np.inf, -np.inf
SPOILED[0, 3, 3, 1] = 0
STEPS = {"scale": 0.5, "zero_point": 10}


def stats(http, name, **query):
    return ok(http.get(url(name, "/stats"), params=query)).json()


def compare(http, name, expected, **query):
    if isinstance(expected, str):
        return http.post(url(name, "/compare"), params=query | {"with": expected})
    return http.post(url(name, "/compare"), params=query, content=npy(expected))


def image(http, name, **query):
    reply = ok(http.get(url(name, "/image"), params=query))
    assert (reply.headers["content-type"], reply.headers["tensor-version"]) == ("image/png", "1")
    return np.asarray(Image.open(io.BytesIO(reply.content)).convert("RGB")), reply.headers


def colour(pixel):
    return f"#{pixel.tobytes().hex()}"


def test_stats_of_a_part_point_into_the_whole_tensor(http, name):
    load(http, name, SPOILED, layout="NHWC")
    found = stats(http, name, c=1, h=":0:-1", bins=4, top=2)
    part = SPOILED[:, 1:, :, 1]
    finite = np.sort(part[np.isfinite(part)]).astype("float64")
    counts, edges = np.histogram(finite, 4)
    assert [found[key] for key in ("count", "nan", "posinf", "neginf", "zeros")] == [40, 1, 0, 1, 1]
    assert (found["min"], found["max"], found["version"]) == (finite[0], finite[-1], 1)
    assert (found["mean"], found["std"]) == pytest.approx((finite.mean(), finite.std()), 1e-12)
    assert SPOILED[tuple(found["argmin"])] == finite[0]
    assert SPOILED[tuple(found["argmax"])] == finite[-1]
    assert found["first_nonfinite"] == [0, 5, 7, 1]
    assert found["histogram"] == {"edges": pytest.approx(edges), "counts": counts.tolist()}
    top = [(SPOILED[tuple(each["index"])], each["value"]) for each in found["top"]]
    assert top == [(finite[-1],) * 2, (finite[-2],) * 2]


def test_stats_by_channel_are_those_of_each_channel(http, name):
    load(http, name, SPOILED, layout="NHWC")
    for c, figures in enumerate(stats(http, name, by="c", top=1)["by"]):
        alone = stats(http, name, c=c, top=1)
        close = {key: pytest.approx(alone[key]) for key in ("mean", "std")}
        assert figures | {"version": 1} == alone | close
    assert len(stats(http, name, by=1)["by"]) == 6
    refused(http.get(url(name, "/stats?by=c&c=0")), "invalid_request")


@pytest.mark.parametrize("array", [np.full(3, np.nan), np.zeros((0, 2))], ids=["NaN", "empty"])
def test_stats_without_finite_values_are_null(http, name, array):
    load(http, name, array)
    found = stats(http, name, bins=2, top=2)
    assert {found[key] for key in ("min", "max", "mean", "std", "argmin", "argmax")} == {None}
    assert (found["count"], found["top"], found["histogram"]["counts"]) == (array.size, [], [0, 0])


def test_stats_of_wide_complex_and_quantized_values(http, name):
    load(http, f"{name}/wide", np.array([2**64 - 1, 3], "uint64"))
    assert stats(http, f"{name}/wide")["max"] == 2**64 - 1
    load(http, f"{name}/complex", np.array([3 + 4j, -1j]))
    assert stats(http, f"{name}/complex")["mean"] == 3
    register(http, name, dtype="uint8", shape=[2], quantization=STEPS, fill=4)
    assert (stats(http, name)["max"], stats(http, name, dequantize=True)["max"]) == (4, -3)


def test_compare_gives_numpys_figures(http, name):
    load(http, name, VALUES, layout="NHWC")
    ours = VALUES.astype("float64")
    expected = ours + np.random.default_rng(1).normal(0, 1e-3, ours.shape)
    found = ok(compare(http, name, expected.transpose(0, 3, 1, 2), layout="NCHW", atol=1e-3)).json()
    errors, norm = abs(ours - expected), np.linalg.norm
    at = np.unravel_index(errors.argmax(), errors.shape)
    assert found.pop("worst") == {"index": list(at), "value": ours[at], "expected": expected[at]}
    assert found == pytest.approx(
        {
            "close": False,
            "count": ours.size,
            "mismatches": np.count_nonzero(~np.isclose(ours, expected, atol=1e-3)),
            "max_abs_error": errors.max(),
            "max_rel_error": (errors / abs(expected)).max(),
            "atol_needed": (errors - 1e-5 * abs(expected)).max(),
            "cosine": np.vdot(ours, expected) / norm(ours) / norm(expected),
            "snr_db": 20 * np.log10(norm(expected) / norm(errors)),
            "version": 1,
        },
        1e-9,
    )
    assert compare(http, name, expected, atol=found["atol_needed"]).json()["close"]


def test_compare_matches_another_tensor_by_axis_name(http, name):
    load(http, name, SPOILED, layout="NHWC")
    load(http, other := f"{name}/nchw", VALUES.transpose(0, 3, 1, 2), layout="NCHW")
    assert compare(http, name, name).json()["close"]
    assert compare(http, name, other, c=0).json()["close"]
    assert compare(http, name, other, index="...,0").json()["close"]
    found = compare(http, name, other, c=1, rtol=1e300, atol=1e300).json()
    assert (found["close"], found["mismatches"], found["max_abs_error"]) == (False, 2, "Infinity")
    assert (found["worst"]["index"], found["worst"]["value"]) == ([0, 1, 2, 1], "NaN")


def test_compare_never_passes_falsely(http, name):
    register(http, name, dtype="uint8", shape=[2], quantization=STEPS, fill=4)
    register(http, f"{name}/b", dtype="uint8", shape=[2], quantization={"scale": 1}, fill=4)
    for expected, close in [([-3.0] * 2, True), ([4, 4], True), ([4.0] * 2, False)]:
        assert compare(http, name, expected).json()["close"] is close
    assert not compare(http, name, f"{name}/b").json()["close"]
    load(http, f"{name}/wide", [2**62])
    assert not compare(http, f"{name}/wide", [2**62 + 1], rtol=0, atol=0).json()["close"]


def test_refused_comparisons(http, name):
    load(http, name, VALUES, layout="NHWC")
    target = url(name, "/compare")
    assert "no elements" in refused(compare(http, name, name, h="0:0"), "invalid_request")
    assert "layout=CWHN" in refused(compare(http, name, VALUES.T), "shape_mismatch")
    refused(compare(http, name, VALUES[0, 0, 0]), "rank_mismatch")
    refused(compare(http, name, f"{name}/absent"), "not_found")
    refused(compare(http, name, VALUES, atol="nan"), "invalid_request")
    refused(compare(http, name, VALUES, rtol=-1), "invalid_request")
    assert "with=" in refused(http.post(target), "invalid_request")
    assert "not both" in refused(
        http.post(f"{target}?with={name}", content=b"x"), "invalid_request"
    )
    refused(http.post(target, content=npy(VALUES)[:-1]), "bad_file")


def test_a_heat_map_has_a_pixel_for_each_element(http, name):
    plane = np.array([[0, 1, np.nan], [np.inf, -np.inf, 5]])
    load(http, name, plane)
    colours = ok(http.get("/v1/colormaps")).json()
    pixels, headers = image(http, name, colormap="magma")
    low, *between, high = colours["scales"]["magma"]
    assert [[colour(pixel) for pixel in row] for row in pixels] == [
        [low, between[49], colours["nan"]],
        [colours["posinf"], colours["neginf"], high],
    ]
    assert (headers["image-min"], headers["image-max"]) == ("0.0", "5.0")
    assert colour(image(http, name, colormap="magma", vmax=1)[0][0, 1]) == high


def test_three_axes_give_a_sheet_or_colour(http, name):
    photo = counting((1, 6, 8, 3), "uint8")
    load(http, name, photo.transpose(0, 3, 1, 2), layout="NCHW")
    assert np.array_equal(image(http, name, rgb=True)[0], photo[0])
    sheet, headers = image(http, name, vmin=0, vmax=100)
    assert (sheet.shape, headers["image-columns"]) == ((13, 17, 3), "2")
    assert np.array_equal(sheet[7:, :8], image(http, name, c=2, vmin=0, vmax=100)[0])
    by_row = image(http, name, by="h", vmin=0, vmax=100)[0]
    assert np.array_equal(by_row[:3, :8], image(http, name, h=0, vmin=0, vmax=100)[0])
    assert "three" in refused(http.get(url(name, "/image?rgb=true&c=0:2")), "invalid_request")


def test_shrinking_keeps_a_spike_and_a_nan(http, name):
    plane = np.zeros((400, 400), "float32")
    plane[123, 45], plane[399, 0] = 9, np.nan
    load(http, name, plane)
    pixels, headers = image(http, name, size=40, colormap="gray")
    assert (pixels.shape, headers["image-shrink"]) == ((40, 40, 3), "10")
    assert np.argwhere(pixels.any(-1)).tolist() == [[12, 4], [39, 0]]


def test_an_error_map(http, name):
    load(http, name, [[1.0, 2.0, 3.0]])
    load(http, f"{name}/b", [[1.0, 4.0, 3.0]])
    pixels, headers = image(http, name, colormap="gray", **{"with": f"{name}/b"})
    assert (pixels[..., 0].tolist(), headers["image-max"]) == ([[0, 255, 0]], "2.0")


def test_four_axes_make_no_picture(http, name):
    load(http, name, np.ones((2, 2, 2, 2)), layout="NHWC")
    assert "n=0" in refused(http.get(url(name, "/image")), "invalid_request")


def test_compare_has_safe_defaults_a_least_snr_and_figures_by_channel(http, name):
    load(http, ids := f"{name}/ids", np.array([128001, 150000]))
    assert not ok(compare(http, ids, np.array([128000, 150001]))).json()["close"]
    load(http, name, VALUES, layout="NHWC")
    found = ok(compare(http, name, VALUES * [1, 1.001, 2], min_snr=40, by="c")).json()
    assert [found["close"], *(one["close"] for one in found["by"])] == [False, True, True, False]
    assert found["by"][2]["worst"] == found["worst"]
    assert "min_snr" in refused(compare(http, name, VALUES, min_snr=40, atol=0), "invalid_request")


def test_the_expected_side_may_be_raw_json_or_quantized(http, name):
    load(http, name, values := np.array([[1, 2], [3, 4]], "f4"))
    bodies = {
        "format=raw": values.tobytes(),
        "format=raw&dtype=uint8&shape=2,2&scale=0.5&zero_point=1": bytes([3, 5, 7, 9]),
        "format=json": b"[[1, 2], [3, 4.0]]",
    }
    for query, body in bodies.items():
        assert ok(http.post(url(name, f"/compare?{query}"), content=body)).json()["close"]
    assert "integer" in refused(compare(http, name, values, scale=2), "invalid_request")


def test_a_layout_that_contradicts_the_tensor_is_refused(http, name):
    load(http, name, VALUES, layout="NHWC")
    for reply in (
        http.get(url(name, "/stats?c=0&layout=NCHW")),
        http.get(url(name, "/image?c=0&layout=NCHW")),
        compare(http, name, name, c=0, layout="NCHW"),
    ):
        assert "has the layout NHWC" in refused(reply, "invalid_request")


def test_a_percentile_scale(http, name):
    load(http, name, np.append(np.arange(100.0), 1750))
    headers = ok(http.get(url(name, "/image?percentile=99"))).headers
    assert (headers["image-min"], headers["image-max"]) == ("1.0", "99.0")
    refused(http.get(url(name, "/image?percentile=1")), "invalid_request")


def test_by_counts_axes_from_the_end_too(http, name):
    load(http, name, np.arange(6).reshape(2, 3))
    by_last = ok(http.get(url(name, "/stats?by=-1"))).json()["by"]
    assert [figures["max"] for figures in by_last] == [3, 4, 5]
    refused(http.get(url(name, "/stats?by=-3")), "invalid_request")
    assert "NHWC" not in refused(http.get(url(name, "/stats?by=c")), "invalid_request")


def test_a_runs_layout_names_only_the_tensors_that_have_none(http, name):
    values = np.arange(6).reshape(1, 2, 3, 1)
    load(http, f"{name}/named", values, layout="NHWC")
    load(http, f"{name}/bare", values.transpose(0, 3, 1, 2))
    run = ok(http.get(f"/v1/stats?prefix={name}/&layout=NCHW&h=0")).json()
    assert [tensor["max"] for tensor in run["tensors"]] == [2, 2]

"""What the viewer says and draws is what NumPy holds, at that element and that version."""

import re

import ml_dtypes
import numpy as np
import pytest
from playwright.sync_api import expect

from app.png import palette
from tests.browser.viewer import (
    NAN_COLOUR,
    colour_at,
    figure,
    go,
    link,
    middle_of,
    pixels_of,
    place,
    point_at,
    readout,
    settle,
)
from tests.support.api import load, ok, register, url
from tests.support.server import wait_until

RED = (255, 0, 0)


def shuffled(shape):
    return np.random.default_rng(0).permutation(np.prod(shape)).reshape(shape).astype(np.float32)


def grid(page):
    """The numbers around the cursor, by index."""
    titles = page.locator("#numbers td").evaluate_all("cells => cells.map(cell => cell.title)")
    pairs = (title.split(": ") for title in titles)
    return {tuple(map(int, re.findall(r"\d+", where))): float(text) for where, text in pairs}


@pytest.mark.parametrize(
    ("layout", "shape", "index", "state"),
    [
        ("NHWC", (2, 9, 14, 5), (1, 3, 11, 4), {"at": "1"}),
        ("NCHW", (2, 7, 9, 14), (1, 5, 7, 2), {"at": "1"}),
        ("CWHN", (5, 14, 9, 2), (3, 11, 3, 1), {"at": "0,0,0,1"}),
        ("BTC", (3, 10, 6), (2, 8, 4), {}),
        (None, (1, 12, 12, 5), (0, 7, 2, 3), {}),
        (None, (4, 6, 3, 7, 5), (2, 4, 1, 5, 3), {"at": "0,4,1", "rows": 3, "columns": 0}),
    ],
)
def test_picture_tooltip_grid_and_sheet_agree_with_numpy(
    page, http, name, layout, shape, index, state
):
    array = shuffled(shape)
    array[index] = np.nan
    load(http, name, array, **({"layout": layout} if layout else {}))
    go(page, name=name, low=0, high=array.size, **state)

    y, x = middle_of(page, "#sheet canvas", NAN_COLOUR)
    page.locator("#sheet canvas").click(position={"x": x, "y": y})
    settle(page)
    y, x = middle_of(page, "#heat-map", NAN_COLOUR)
    beside = colour_at(page, y, x - 60)
    assert point_at(page, y, x) == (index, ["NaN"])

    found, [text] = point_at(page, y, x - 60)
    assert float(text) == array[found]
    level = round(array[found] / array.size * 251)
    assert list(beside) in palette("viridis")[max(level - 1, 0) : level + 2].tolist()
    around = grid(page)
    assert len(around) >= 16
    np.testing.assert_array_equal(list(around.values()), [array[at] for at in around])


def test_every_kind_of_value_is_exact(page, http, name):
    cases = [
        (np.uint64(2**64 - 1), "18446744073709551615"),
        (np.int64(-(2**53) - 1), "-9007199254740993"),
        (np.float32(0.1), "0.10000000149011612"),
        (np.float32(2**63), "9.223372036854776e+18"),
        (np.float64(5e-324), "5e-324"),
        (np.float16(-0.0), "-0"),
        (np.float32(-np.inf), "-Infinity"),
        (np.complex64(complex(1.5, -np.inf)), "1.5-Infinityj"),
        (np.complex128(complex(np.nan, 2)), "NaN+2j"),
        (np.True_, "true"),
        (ml_dtypes.bfloat16(3.14), "3.140625"),
    ]
    for count, (value, text) in enumerate(cases):
        shape = [(), (3,), (2, 3)][count % 3]
        array = np.zeros(shape, value.dtype)
        array[(-1,) * len(shape)] = value
        load(http, f"{name}/{count}", array, dtype=value.dtype.name)
        go(page, name=f"{name}/{count}", at="9,9")
        expect(readout(page)).to_have_text(text)
        expect(page.locator(".problem:visible")).to_have_count(0)
    go(page, name=f"{name}/0")
    expect(figure(page, "max")).to_have_text("18446744073709551615")


def test_summary_histogram_and_jumps(page, http, name):
    array = np.random.default_rng(1).normal(size=(2, 6, 20, 30)).astype(np.float32)
    array[1, 4, 17, 22], array[0, 5, 2, 3], array[1, 0, 0, 0], array[1, 2] = 50, np.nan, np.nan, 0
    load(http, name, array, layout="NCHW")
    go(page, name=name)
    expect(figure(page, "NaN")).to_have_text("2")
    assert float(figure(page, "std").inner_text()) == pytest.approx(np.nanstd(array), 1e-4)
    titles = page.locator(".bars div").evaluate_all("bars => bars.map(bar => bar.title)")
    counts = [int(title.split()[0].replace(",", "")) for title in titles]
    assert counts == np.histogram(array[np.isfinite(array)].astype(float), 64)[0].tolist()

    figure(page, "NaN").click()
    expect(place(page)).to_have_text("n=0 c=5 h=2 w=3")
    expect(readout(page)).to_have_text("NaN")
    figure(page, "max").click()
    expect(place(page)).to_have_text("n=1 c=4 h=17 w=22")
    expect(readout(page)).to_have_text("50")
    expect(page.locator("#sheet footer")).to_have_text("At n=1 · NaN or ∞ in 0 · All zeros: 2")

    page.keyboard.press("ArrowLeft")
    page.keyboard.press("PageDown")
    page.get_by_label("Position on n").fill("0")
    expect(place(page)).to_have_text("n=0 c=5 h=17 w=21")
    assert float(readout(page).inner_text()) == array[0, 5, 17, 21]


def test_a_link_that_is_followed_just_after_a_change_opens(page, http, name):
    for each in (name, f"{name}-next"):
        load(http, each, shuffled((4, 4)))
    go(page, name=name)
    page.evaluate(
        """async (hash) => {
            const { change } = await import("./static/viewer/state.js");
            const realTimeout = window.setTimeout;
            let writeUrl;
            window.setTimeout = (callback) => { writeUrl = callback };
            change({ at: "1,1" });
            window.setTimeout = realTimeout;
            location.hash = hash;
            writeUrl(); // as if its time had come before the hashchange event
        }""",
        f"name={name}-next",
    )
    expect(page.locator("#name")).to_have_text(f"{name}-next")


def test_quantized_values_are_real_or_as_stored(page, http, name):
    quantization = {"scale": [0.5, 0.25], "zero_point": [10, 20], "axis": 0}
    register(http, name, dtype="uint8", shape=[2, 3, 4], quantization=quantization, fill=30)
    go(page, name=name, at="1,0,0")
    expect(readout(page)).to_have_text("2.5")
    page.get_by_label("Dequantize").uncheck()
    expect(readout(page)).to_have_text("30")
    expect(figure(page, "max")).to_have_text("30")


@pytest.mark.parametrize(
    ("ours", "theirs", "arrange"),
    [
        ("NHWC", "NCHW", lambda array: array.transpose(0, 3, 1, 2)),
        ("NHWC", "CWH", lambda array: array[0].T),
        ("NHWC", None, lambda array: array[0]),
        (None, None, lambda array: array[None]),
    ],
)
def test_the_error_map_pairs_the_right_elements(page, http, name, ours, theirs, arrange):
    expected = shuffled((1, 11, 11, 6))
    actual = expected + np.float32(0.25)
    actual[0, 8, 3, 4] += 7
    actual[0, 2, 9, 4] = np.nan
    load(http, name, actual, **({"layout": ours} if ours else {}))
    load(http, f"{name}/float", arrange(expected), **({"layout": theirs} if theirs else {}))
    go(page, name=name)
    page.get_by_label("Compare with").fill(f"{name}/float")
    page.keyboard.press("Enter")
    expect(figure(page, "max error")).to_have_text("Infinity")
    figure(page, "max error").click()
    expect(readout(page, "error")).to_have_text("Infinity")
    settle(page)

    assert point_at(page, *middle_of(page, "#heat-map", RED))[0] == (0, 2, 9, 4)
    brightest = palette("magma")[251].tolist()
    index, numbers = point_at(page, *middle_of(page, "#heat-map", brightest))
    assert index == (0, 8, 3, 4)
    assert list(map(float, numbers)) == [actual[index], expected[index], 7.25]
    expect(page.locator(".problem:visible")).to_have_count(0)


def test_errors_between_wide_integers_are_exact(page, http, name):
    load(http, name, np.array([2**64 - 1], np.uint64))
    load(http, f"{name}/other", np.array([2**64 - 4], np.uint64))
    go(page, name=name, rtol=0, **{"with": f"{name}/other"})
    expect(readout(page, "error")).to_have_text("3")
    expect(figure(page, f"against {name}/other")).to_have_text("differs")
    page.get_by_label("atol").fill("3")
    page.keyboard.press("Enter")
    expect(figure(page, f"against {name}/other")).to_have_text("close")


def test_tensors_that_do_not_pair_give_words_and_no_error_map(page, http, name):
    load(http, name, np.ones((8, 8)))
    load(http, f"{name}/larger", np.zeros((16, 16)))
    go(page, name=name, **{"with": f"{name}/larger"})
    expect(page.locator("#comparison .problem")).to_contain_text("(16, 16)")
    expect(page.locator("#plane-title")).to_have_text("Heat map")
    expect(page.locator("#readout strong")).to_have_text(["1"])


def test_a_large_plane_keeps_its_nan_in_sight_and_is_never_fetched_whole(visit, server, name):
    array = np.zeros((4097, 4096), np.float16)
    array[4096, 4095], array[1234, 3210], array[1234, 3211] = np.nan, 9, 3
    load(server.http, name, array)
    page = visit(server, link(name=name))
    settle(page)
    assert middle_of(page, "#heat-map", NAN_COLOUR) > (400, 400)

    figure(page, "max").click()
    expect(readout(page)).to_have_text("9")
    expect(page.locator("#shrink")).to_be_hidden()
    page.keyboard.press("ArrowUp")
    page.keyboard.press("ArrowUp")
    expect(place(page)).to_have_text("[1232, 3210]")
    y, x = middle_of(page, "#heat-map", palette("viridis")[251].tolist())
    assert point_at(page, y, x) == ((1234, 3210), ["9"])
    assert point_at(page, y, x + 8) == ((1234, 3211), ["3"])
    sizes = page.evaluate("performance.getEntriesByType('resource').map(r => r.transferSize)")
    assert max(sizes) < 1 << 20
    ok(server.http.delete(url(name)))


@pytest.mark.parametrize(
    ("shape", "index"),
    [
        ((5, 601, 333), (3, 600, 332)),
        ((4200, 2, 3), (4199, 1, 2)),
        ((2, 3, 70_001), (1, 2, 70_000)),
    ],
)
def test_a_sheet_that_shrinks_or_has_pages_keeps_a_nan_in_sight(page, http, name, shape, index):
    array = np.zeros(shape, np.float16)
    array[index] = np.nan
    load(http, name, array, layout="CHW")
    go(page, name=name, at=index[0] - 1)
    y, x = middle_of(page, "#sheet canvas", NAN_COLOUR)
    page.locator("#sheet canvas").click(position={"x": x, "y": y})
    expect(place(page)).to_have_text(f"c={index[0]} h=0 w=0")
    expect(page.locator("#sheet footer")).to_contain_text("1 NaN")
    figure(page, "NaN").click()
    expect(readout(page)).to_have_text("NaN")
    expect(page.locator("#shrink")).to_be_hidden()
    settle(page)
    assert point_at(page, *middle_of(page, "#heat-map", NAN_COLOUR)) == (index, ["NaN"])


def test_it_follows_writes_replacements_and_deletes(page, http, name):
    register(http, name, dtype="float32", shape=[4, 4])
    page.evaluate("hash => { location.hash = hash }", link(name=name, at="2,3")[1:])
    expect(page.locator("#notice")).to_contain_text("Nothing has been written")
    for version in (1, 2):
        load(http, name, np.full((4, 4), 10 * version, np.float32))
        expect(readout(page)).to_have_text(str(10 * version))
        expect(figure(page, "max")).to_have_text(str(10 * version))
        expect(page.locator("#plane .version")).to_have_text(f"v{version}")

    load(http, name, np.full((2, 9), 7, np.int8), replace=True)
    expect(readout(page)).to_have_text("7")
    expect(place(page)).to_have_text("[1, 3]")
    ok(http.delete(url(name)))
    expect(page.locator("#notice")).to_contain_text(name)
    expect(page.locator("#panels")).to_be_hidden()


def test_a_value_that_is_newer_than_the_picture_says_so(visit, server, name):
    load(server.http, name, np.full((200, 200), 1.0))
    page = visit(server, link(name=name))
    settle(page)
    held = []
    page.route("**/image?*", lambda route: held.append(route))
    load(server.http, name, np.full((200, 200), 2.0))
    expect(readout(page)).to_have_text("2")
    assert point_at(page, 400, 400)[1] == ["2"]
    expect(page.locator("#tooltip .warning")).to_have_text("This is v2; the picture is v1.")
    expect(page.locator("#plane .version.differs")).to_contain_text("v1")

    wait_until(lambda: page.evaluate("1") and held)
    page.unroute("**/image?*")  # which lets the held requests go on
    expect(page.locator("#plane .version")).to_have_text("v2")
    expect(page.locator("#tooltip .warning")).to_have_count(0)


def test_an_answer_from_a_tensor_that_took_the_name_is_not_shown(visit, server, name):
    """Both are at version 1, and the same index means another element in each."""
    load(server.http, name, np.full((3, 3, 3), 1.0), layout="HWC")
    page = visit(server, link(name=name))
    settle(page)
    page.evaluate(
        """() => new MutationObserver(() => {
            (window.seen ??= []).push(document.querySelector('#readout').textContent);
        }).observe(document.querySelector('#readout'), {
            childList: true, characterData: true, subtree: true
        })"""
    )

    def replace_first(route):
        ok(server.http.delete(url(name)))
        load(server.http, name, np.full((3, 3, 3), 7.0), layout="CHW")
        route.continue_()

    page.route("**/data?*", replace_first, times=1)
    page.get_by_label("Position on c").fill("1")
    expect(readout(page)).to_have_text("7")
    assert {text for text in page.evaluate("seen") if text.endswith("7")} == {"c=0 h=0 w=17"}


def test_keys_within_one_frame_all_count(page, http, name):
    load(http, name, np.zeros((1, 3, 5, 5), np.float32), layout="NCHW")
    go(page, name=name)
    expect(place(page)).to_have_text("n=0 c=0 h=0 w=0")
    page.locator("#heat-map").evaluate(
        """canvas => ["ArrowDown", "ArrowDown", "ArrowRight", "PageDown"].forEach(
            key => canvas.dispatchEvent(new KeyboardEvent("keydown", { key })))"""
    )
    expect(place(page)).to_have_text("n=0 c=1 h=2 w=1")


def test_a_vector_is_a_line_with_its_top_values(page, http, name):
    array = np.zeros((3, 100_000), np.float32)
    array[1, [75_000, 20]], array[1, 25_000] = [8, 4], np.nan
    load(http, name, array)
    go(page, name=name, at="1,0")
    page.get_by_label("rows").select_option("just one")
    top = page.locator("#top-values button")
    expect(top.nth(1)).to_have_text("[1, 20]4")
    settle(page)
    box = page.locator("#heat-map").bounding_box()
    assert middle_of(page, "#heat-map", NAN_COLOUR)[1] / box["width"] == pytest.approx(0.25, 0.05)
    line = pixels_of(page, "#heat-map", (27, 118, 131))
    spike = line[(line[:, 0] < box["height"] / 3) & (line[:, 1] > 50)]
    assert len(spike) and spike[:, 1] / box["width"] == pytest.approx(0.75, 0.05)
    top.first.click()
    expect(place(page)).to_have_text("[1, 75000]")
    expect(readout(page)).to_have_text("8")


def test_any_index_can_be_typed(page, http, name):
    array = shuffled((2, 3, 40, 50))
    load(http, name, array, layout="NCHW")
    go(page, name=name)
    field = page.get_by_label("Go to index")
    for text, index in [("[1, 2, 30, -1]", (1, 2, 30, 49)), ("W = 7, n=0", (0, 2, 30, 7))]:
        field.fill(text)
        field.press("Enter")
        expect(place(page)).to_have_text("n={} c={} h={} w={}".format(*index))
        expect(readout(page)).to_have_text(f"{array[index]:g}")
    field.fill("h=40")
    field.press("Enter")
    expect(field).to_have_js_property(
        "validationMessage", "40 is not on h, which runs from 0 to 39."
    )


def test_a_percentile_scale_shows_the_rest_beside_an_outlier(page, http, name):
    array = np.random.default_rng(0).uniform(-7, 7, (1, 16, 3072)).astype(np.float32)
    array[0, 0, 447], array[0, 5, 2000] = 1750, np.nan
    load(http, name, array)
    go(page, name=name)
    expect(page.locator("#high")).to_have_value("1750")
    page.get_by_role("button", name="99%").click()
    expect(page.locator("#high")).not_to_have_value("1750")
    ends = [float(page.locator(end).input_value()) for end in ("#low", "#high")]
    assert ends == pytest.approx(np.nanpercentile(array, [1, 99]), 0.01)

    settle(page)  # only its columns shrink, so the NaN is drawn in its own row alone
    rows, columns = pixels_of(page, "#heat-map", NAN_COLOUR).T
    assert {point_at(page, y, columns[0])[0][1] for y in (min(rows) + 1, max(rows) - 1)} == {5}


def test_dead_channels_are_of_one_batch_item_and_all_can_be_opened(page, http, name):
    array = np.ones((2, 48, 4, 4), np.float32)
    dead = [1, 5, 9, 17, 23, 30, 33, 40, 47]
    array[1, dead] = 0
    load(http, name, array, layout="NCHW")
    go(page, name=name, at="1")
    footer = page.locator("#sheet footer")
    expect(footer).to_have_text("At n=1 · All zeros: 1, 5, 9, 17 and 5 more")
    footer.get_by_role("button", name="5 more").click()
    expect(page.locator(".suspects button")).to_have_text(list(map(str, dead)))
    page.locator(".suspects button").last.click()
    expect(place(page)).to_have_text("n=1 c=47 h=0 w=0")


def test_integers_are_compared_exactly_unless_told_otherwise(page, http, name):
    load(http, name, np.arange(10**6, 10**6 + 4))
    load(http, f"{name}/ids", np.arange(10**6, 10**6 + 4) + 1)
    go(page, name=name, **{"with": f"{name}/ids"})
    expect(figure(page, f"against {name}/ids")).to_have_text("differs")

"""The page of a run, that of two runs, and stepping through their layers."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.browser.viewer import edit_url, figure, go, place, readout
from tests.support.api import load, npz, ok, register


def layers(count=6):
    rng = np.random.default_rng(0)
    return {f"layer{at}": rng.normal(size=(8, 9)) for at in range(count)}


def noisy(run, *decibels):
    rng = np.random.default_rng(1)
    return {
        name: array + rng.normal(size=array.shape) * 10 ** (-snr / 20)
        for (name, array), snr in zip(run.items(), decibels, strict=True)
    }


def load_run(http, prefix, members):
    query = {"prefix": prefix, "prune": True}
    ok(http.post("/v1/load", params=query, content=npz(**members)))


def cells(page, name):
    """The exact figures of a layer's row."""
    row = page.get_by_role("row").filter(has=page.get_by_title(name, exact=True))
    expect(row).to_be_visible()
    numbers = row.locator(".number").evaluate_all("all => all.map(x => x.title || x.textContent)")
    return list(map(float, numbers))


def test_a_run_has_a_row_for_each_layer_and_leads_to_its_first_nan(page, http, name):
    run = layers()
    run["layer3"][5, 7], run["layer3"][6, 0], run["layer4"][0, 0] = np.nan, np.inf, np.nan
    load_run(http, f"{name}/", run)
    register(http, f"{name}/unwritten", dtype="float32", shape=[2])
    page.locator("#search").fill(name)
    page.get_by_title(f"All layers of {name}/").click()
    expect(page.locator("#layers .layer")).to_have_text([*run, "unwritten"])
    expect(page.locator("#layers svg")).to_have_count(6)
    expect(figure(page, "not finite")).to_have_text("2")
    expect(figure(page, "unreadable")).to_have_text("1")
    expect(figure(page, "first not finite")).to_have_text("layer3")
    finite = run["layer3"][np.isfinite(run["layer3"])]
    expected = [finite.min(), finite.max(), finite.std(), 1, 1]
    assert cells(page, f"{name}/layer3") == pytest.approx(expected, 1e-12)

    page.get_by_title("The first NaN or ∞").first.click()
    expect(place(page)).to_have_text("[5, 7]")
    expect(readout(page)).to_have_text("NaN")
    page.locator("#back").click()
    load(http, f"{name}/layer1", np.full((8, 9), -np.inf))
    expect(figure(page, "first not finite")).to_have_text("layer1")


def test_two_runs_show_their_first_failure_and_largest_drop(page, http, name):
    expected = layers()
    actual = noisy(expected, 70, 50, 35, 33, 3, 3)
    load_run(http, f"{name}/a/", actual)
    load_run(http, f"{name}/b/", expected)
    edit_url(page, prefix=f"{name}/a/")
    page.get_by_label("Other run").fill(f"{name}/b/")
    page.keyboard.press("Enter")
    expect(figure(page, "first failure")).to_have_text("layer2")
    expect(figure(page, "largest drop")).to_have_text("layer4")
    expect(figure(page, "pairs failing")).to_have_text("4 of 6")
    error = actual["layer2"] - expected["layer2"]
    snr = 10 * np.log10(np.sum(expected["layer2"] ** 2) / np.sum(error**2))
    assert cells(page, f"{name}/a/layer2")[:2] == pytest.approx([snr, abs(error).max()])

    page.get_by_label("Threshold").fill("60")
    page.keyboard.press("Enter")
    expect(figure(page, "first failure")).to_have_text("layer1")
    flag = page.locator("#snr-plot .warning .flag").bounding_box()
    page.mouse.click(flag["x"], flag["y"] + 50)
    expect(page.locator("#name")).to_have_text(f"{name}/a/layer4")
    expect(page.locator("#plane-title")).to_have_text("Absolute error")
    expect(readout(page, "error")).to_have_text(
        repr(float(abs(actual["layer4"] - expected["layer4"]).max()))
    )

    page.go_back()
    load_run(http, f"{name}/a/", expected)
    expect(figure(page, "the runs")).to_have_text("are close")
    expect(page.locator("#snr-plot")).to_contain_text("equal")


def test_runs_whose_names_differ_pair_by_values(page, http, name):
    expected = layers(3)
    first, _, last = noisy(expected, 90, 90, 90).values()
    load_run(http, f"{name}/onnx/", {"/Conv_0": first, "/Shape": np.ones(2), "/Gemm": last})
    load_run(http, f"{name}/torch/", expected)
    edit_url(page, prefix=f"{name}/onnx/", against=f"{name}/torch/", min_snr=40, search=name)
    expect(figure(page, "the runs")).to_have_text("differ")
    page.get_by_role("button", name="Pair by values").click()
    expect(figure(page, "the runs")).to_have_text("are close")

    page.locator("#pairs").get_by_title(f"{name}/onnx//Conv_0").click()
    expect(figure(page, f"against {name}/torch/layer0")).to_have_text("close")
    page.locator("#search").press("ArrowDown")
    expect(page.locator("#comparison .problem")).to_contain_text("no twin")
    page.locator("#search").press("ArrowDown")
    expect(figure(page, f"against {name}/torch/layer2")).to_have_text("close")


def test_a_comparison_outlasts_a_layer_with_no_twin_and_a_reload(page, http, name):
    run = layers(3)
    load_run(http, f"{name}/a/", run)
    del run["layer1"]
    load_run(http, f"{name}/b/", run)
    go(page, name=f"{name}/a/layer0", search=name, **{"with": f"{name}/b/layer0"})
    page.locator("#tensors").get_by_title(f"{name}/a/layer1").click()
    expect(page.locator("#comparison .problem")).to_contain_text(f"no twin under {name}/b/")
    expect(page.locator("#plane-title")).to_have_text("Heat map")
    page.keyboard.press("ArrowDown")
    verdict = figure(page, f"against {name}/b/layer2")
    expect(verdict).to_have_text("close")

    ok(http.delete("/v1/tensors", params={"prefix": f"{name}/b/"}))
    expect(page.locator("#comparison .problem")).to_be_visible()
    load_run(http, f"{name}/b/", noisy(run, 10, 10))
    expect(verdict).to_have_text("differs")
    page.get_by_role("button", name="Stop comparing").click()
    expect(page.locator("#comparison")).to_be_hidden()

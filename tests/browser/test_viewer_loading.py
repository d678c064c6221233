"""Files that are dropped or chosen."""

import os
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from playwright.sync_api import expect

from tests.browser.viewer import drop, drop_from_disk, figure, go, link, readout
from tests.support.api import assert_same, counting, fetch, load, npy, npz, ok, register, url


@pytest.fixture
def dialog(page):
    found = page.locator("#load-dialog")
    expect(page.locator("#choose")).to_be_visible()
    yield found
    found.evaluate("dialog => dialog.close()")


def press(dialog, button="Load"):
    dialog.get_by_role("button", name=button, exact=True).click()


def results(dialog):
    return dialog.locator(".job [role=status]")


def listed(http, prefix):
    found = ok(http.get("/v1/tensors", params={"prefix": prefix, "order": "loaded"})).json()
    return [tensor["name"].removeprefix(prefix) for tensor in found["tensors"]]


def test_dropped_files_load(visit, server, name):
    array = counting((1, 4, 5, 3))
    page = visit(server, link(search=name))
    dialog = page.locator("#load-dialog")
    expect(page.locator("#welcome")).to_be_visible()
    expect(page.locator("#choose")).to_be_visible()
    drop(page, **{f"{name}.npy": npy(array)})
    dialog.get_by_label("Layout").fill("NHWC")
    page.keyboard.press("Enter")
    expect(page.locator("#facts")).to_contain_text("n 1 × h 4 × w 5 × c 3")
    assert_same(fetch(server.http, name), array)
    page.locator("#search").fill(name)
    expect(page.locator("#tensors a")).to_have_count(1)

    drop(page, **{f"{name}.npy": npy(np.arange(3))})
    expect(dialog.locator(".warning")).to_have_text(f"This overwrites {name}.")
    press(dialog)
    expect(dialog.locator(".problem")).to_contain_text("Not loaded")
    expect(dialog.locator(".problem")).to_contain_text("tick “Convert”")
    dialog.get_by_text("More").click()
    dialog.get_by_label("Register anew").check()
    press(dialog)
    expect(page.locator("#facts")).to_contain_text("int64")

    archive = npz(weight=array, labels=np.array(["cat"]))
    files = {"model.npz": archive, "bias.npy": npy(array[0, 0, 0])}
    page.locator("#file").set_input_files(
        [{"name": key, "mimeType": "", "buffer": content} for key, content in files.items()]
    )
    dialog.get_by_label("All under").fill(f"{name}/")
    press(dialog)
    expect(results(dialog)).to_contain_text(["Loaded 1 tensor.\nSkipped labels", "Loaded 1 tensor"])
    expect(results(dialog).first).to_have_class("warning")
    expect(page.locator("#name")).to_have_text(f"{name}/model/weight")
    assert_same(fetch(server.http, f"{name}/bias"), array[0, 0, 0])


def test_each_file_gets_a_prefix_and_a_result(page, dialog, http, name):
    files = {
        "float.npz": npz(x=[1.0]),
        "bad.npy": b"not an array",
        "int8.npz": npz(x=[2.0]),
        "int8.safetensors": safetensors.numpy.save({"x": np.array([3.0])}),
        "empty.npz": npz(),
    }
    drop(page, **files)
    dialog.get_by_label("All under").fill(f"{name}/")
    press(dialog)
    outcomes = ["Loaded 1", "Not loaded", "Loaded 1", "Loaded 1", "Nothing was loaded"]
    expect(results(dialog)).to_contain_text(outcomes)
    expect(results(dialog)).to_have_class(["good", "problem", "good", "good", "problem"])
    found = {each: fetch(http, f"{name}/{each}")[0] for each in listed(http, f"{name}/")}
    assert found == {"float/x": 1, "int8/x": 2, "int8-2/x": 3}


def test_it_warns_of_just_the_names_that_collide(page, dialog, http, name, monkeypatch):
    load(http, f"{name}/old", np.ones(1))
    page.locator("#search").fill(name)
    expect(page.locator("#tensors a")).to_have_count(1)
    both = {"old": np.zeros(1), "new": np.zeros(1)}
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)  # as in an archive of over 4 GB
    zip64 = npz(**both)
    monkeypatch.undo()
    for ending, content, collides in [
        ("npz", npz(new=[0.0]), False),
        ("npz", npz(**both), True),
        ("npz", zip64, True),
        ("safetensors", safetensors.numpy.save({"new": np.zeros(1)}), False),
        ("safetensors", safetensors.numpy.save(both), True),
    ]:
        drop(page, **{f"{name}.{ending}": content})
        expect(dialog).to_be_visible()
        warning = [f"This overwrites {name}/old."] * collides
        expect(dialog.locator(".warning:visible")).to_have_text(warning)
        press(dialog, "Close")

    drop(page, **{f"{name}.npz": npz(new=[0.0])})
    dialog.get_by_text("More").click()
    dialog.get_by_label("Delete the rest").check()
    expect(dialog.locator(".warning")).to_have_text(f"This deletes {name}/old.")
    load(http, f"{name}/new", np.ones(1))  # after the dialog has looked
    press(dialog)
    expect(results(dialog)).to_contain_text("Load again to overwrite it")
    assert fetch(http, f"{name}/new") == 1
    press(dialog)
    expect(dialog).to_be_hidden()
    assert (listed(http, f"{name}/"), fetch(http, f"{name}/new")) == (["new"], 0)


def test_a_load_shows_progress_takes_a_drop_and_can_be_cancelled(visit, server, name, tmp_path):
    load(server.http, name, np.zeros(1 << 20))
    np.save(tmp_path / f"{name}.npy", np.ones(1 << 20))
    page = visit(server, link(search=name))
    dialog = page.locator("#load-dialog")
    expect(page.locator("#tensors a")).to_have_count(1)
    network = page.context.new_cdp_session(page)
    network.send("Network.enable")
    slow = {"offline": False, "latency": 0, "downloadThroughput": -1, "uploadThroughput": 500_000}
    network.send("Network.emulateNetworkConditions", slow)
    page.locator("#file").set_input_files(tmp_path / f"{name}.npy")
    press(dialog)
    expect(dialog.locator("progress")).not_to_have_js_property("value", 0)

    drop(page, **{f"{name}-next.npy": npy([1.0])})
    expect(dialog.locator("legend")).to_have_text([f"{name}.npy", f"{name}-next.npy"])
    press(dialog, "Cancel")
    expect(results(dialog).first).to_have_text("Cancelled: nothing was written.")
    assert ok(server.http.get(url(name))).json()["version"] == 1

    network.send("Network.emulateNetworkConditions", slow | {"uploadThroughput": -1})
    press(dialog)
    expect(results(dialog)).to_have_text(["Loaded 1 tensor."] * 2)
    assert ok(server.http.get(url(name))).json()["version"] == 2


def test_an_int8_file_is_given_its_scale(page, dialog, http, name):
    real = np.linspace(-3, 3, 12, dtype=np.float32)
    stored = npy((np.rint(real / 0.05) + 7).astype(np.int8))
    load(http, f"{name}/float", real)
    drop(page, **{f"{name}.npy": stored})
    press(dialog)
    expect(dialog).to_be_hidden()
    go(page, name=name, atol=0.025, **{"with": f"{name}/float"})
    expect(page.locator("#comparison .warning")).to_contain_text("give the scale")

    drop(page, **{f"{name}.npy": stored})
    dialog.get_by_label("Scale").fill("0.05")
    dialog.get_by_label("Zero point").fill("7")
    press(dialog)
    expect(dialog).to_be_hidden()
    go(page, name=name, atol=0.025, **{"with": f"{name}/float"})
    expect(figure(page, f"against {name}/float")).to_have_text("close")


def test_floats_are_quantized_as_the_dialog_advises(page, dialog, http, name):
    register(http, name, dtype="int8", shape=[1], quantization={"scale": 0.5, "zero_point": 0})
    page.locator("#search").fill(name)
    expect(page.locator("#tensors a")).to_have_count(1)
    drop(page, **{f"{name}.npy": npy(np.float32([3]))})
    press(dialog)
    expect(results(dialog)).to_contain_text("tick “Quantize”")
    dialog.locator("details").evaluate("more => { more.open = true }")
    dialog.get_by_label("Quantize").check()
    press(dialog)
    expect(dialog).to_be_hidden()
    assert fetch(http, name) == 6


def test_every_small_float_on_offer_loads(page, dialog, name):
    for dtype in dialog.locator("[name=dtype] option").all_text_contents()[1:]:
        array = np.full(1, 4, getattr(ml_dtypes, dtype))
        drop(page, **{f"{name}{dtype}.npy": npy(array.view(f"V{array.itemsize}"))})
        dialog.locator("details").evaluate("more => { more.open = true }")
        dialog.get_by_label("The file holds").select_option(dtype)
        press(dialog)
        expect(page.locator("#facts")).to_contain_text(f"{dtype}1")
        expect(readout(page)).to_have_text("4")


def test_a_dropped_folder_loads_its_tensor_files(page, dialog, http, name, tmp_path):
    (tmp_path / name / "head").mkdir(parents=True)
    (tmp_path / "pictures").mkdir()
    for layer in ("layer10", "layer2", "head/out"):
        np.save(tmp_path / name / layer, [1.0])
    for shard in (1, 2):
        path = tmp_path / name / f"model-0000{shard}-of-00002.safetensors"
        safetensors.numpy.save_file({f"weight{shard}": np.ones(1)}, path)
    for stray in ("notes.txt", "._layer2.npy"):
        (tmp_path / name / stray).write_text("no tensor")
    drop_from_disk(page, tmp_path / name, tmp_path / "pictures")
    press(dialog)
    expect(results(dialog)).to_contain_text([*["Loaded 1"] * 5, "This folder holds no"])
    assert listed(http, f"{name}/") == ["head/out", "layer2", "layer10", "weight1", "weight2"]


def test_a_file_rewritten_since_it_was_chosen_is_named_as_the_cause(
    page, dialog, http, name, tmp_path
):
    path = tmp_path / f"{name}.npy"
    np.save(path, [1.0])
    os.utime(path, (1e9, 1e9))
    drop_from_disk(page, path)
    expect(dialog).to_be_visible()
    np.save(path, [2.0])
    press(dialog)
    expect(results(dialog)).to_contain_text("has changed since it was chosen")

    drop_from_disk(page, path)
    expect(results(dialog)).to_be_hidden()
    press(dialog)
    expect(dialog).to_be_hidden()
    assert fetch(http, name) == 2

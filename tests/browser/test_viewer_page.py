"""The list, loading, the URL, the token and errors."""

import numpy as np
from playwright.sync_api import expect

from tests.browser.viewer import drop, figure, go, link, place, readout, settle, url_state
from tests.support.api import assert_same, counting, fetch, load, npy, npz, ok
from tests.support.server import wait_until


def test_ten_thousand_tensors_are_searched_and_scrolled(visit, start_server):
    server = start_server()
    members = {f"block{count}/out": np.full(2, count) for count in range(10_000)}
    ok(server.http.post("/v1/load", content=npz(**members)))
    page = visit(server, "/")
    rows = page.locator("#tensors a .name")
    expect(page.locator("#count")).to_have_text("10,000 tensors")
    page.locator("#tensors").evaluate("list => { list.scrollTop = list.scrollHeight }")
    expect(rows.last).to_have_text("block9999/out")
    assert rows.count() < 50

    page.keyboard.press("/")
    page.keyboard.type("OUT k999")
    expect(page.locator("#count")).to_have_text("11 of 10,000 tensors")
    page.keyboard.press("Enter")
    expect(readout(page)).to_have_text("999")
    page.keyboard.press("ArrowDown")
    expect(readout(page)).to_have_text("9990")


def test_names_stay_text(visit, server, name):
    odd = f"{name} <img src=x onerror=alert(1)> &token=x#?%2F+/../\"'é"
    load(server.http, odd, np.array([5.0]))
    load(server.http, f"{odd}<b>", np.zeros(2))
    page = visit(server, link(search=name))
    page.locator("#tensors a").first.click()
    expect(page.locator("#name")).to_have_text(odd)
    expect(readout(page)).to_have_text("5")
    page.get_by_label("Compare with").fill(f"{odd}<b>")
    page.keyboard.press("Enter")
    expect(page.locator("#comparison .problem")).to_contain_text(f"{odd}<b>")
    wait_until(lambda: "with" in url_state(page))
    page.reload()
    expect(page.locator("#name")).to_have_text(odd)
    expect(page.locator("img[src=x], b")).to_have_count(0)
    assert page.evaluate("sessionStorage.length") == 0


def test_dropped_files_load(visit, server, name):
    array = counting((1, 4, 5, 3))
    page = visit(server, link(search=name))
    dialog = page.locator("#load-dialog")
    expect(page.locator("#welcome")).to_be_visible()
    drop(page, **{f"{name}.npy": npy(array)})
    dialog.get_by_label("Layout").fill("NHWC")
    page.keyboard.press("Enter")
    expect(page.locator("#facts")).to_contain_text("n 1 × h 4 × w 5 × c 3")
    assert_same(fetch(server.http, name), array)
    page.locator("#search").fill(name)
    expect(page.locator("#tensors a")).to_have_count(1)

    drop(page, **{f"{name}.npy": npy(np.arange(3))})
    expect(dialog.locator(".warning")).to_have_text(f"This overwrites {name}.")
    dialog.get_by_role("button", name="Load").click()
    expect(dialog.locator(".problem")).to_contain_text(f"{name}.npy was not loaded")
    dialog.get_by_text("More").click()
    dialog.get_by_label("Register anew").check()
    dialog.get_by_role("button", name="Load").click()
    expect(page.locator("#facts")).to_contain_text("int64")

    archive = npz(weight=array, labels=np.array(["cat"]))
    files = {"model.npz": archive, "bias.npy": npy(array[0, 0, 0])}
    page.locator("#file").set_input_files(
        [{"name": key, "mimeType": "", "buffer": content} for key, content in files.items()]
    )
    dialog.get_by_label("Prefix").fill(f"{name}/")
    dialog.get_by_role("button", name="Load").click()
    expect(dialog.locator(".problem")).to_contain_text("Passed over labels")
    expect(page.locator("#name")).to_have_text(f"{name}/weight")
    assert_same(fetch(server.http, f"{name}/bias"), array[0, 0, 0])


def test_the_url_holds_the_view(visit, server, name):
    array = np.random.default_rng(2).normal(size=(3, 90, 120))
    for layer in ("int8/a", "int8/b", "float/a", "float/b"):
        load(server.http, f"{name}/{layer}", array * len(layer), layout="CHW")
    page = visit(server, link(name=f"{name}/int8/a", search=name, **{"with": f"{name}/float/a"}))
    settle(page)
    canvas = page.locator("#heat-map")
    picture = "canvas => canvas.toDataURL()"
    page.get_by_label("Slide c").fill("2")
    page.get_by_label("Colour map").select_option("gray")
    page.get_by_role("button", name="Tensor").click()
    canvas.hover(position={"x": 300, "y": 200})
    expect(page.locator("#tooltip .value")).to_be_visible()
    pointed = place(page).inner_text()
    page.mouse.wheel(0, -480)
    wait_until(lambda: url_state(page).get("zoom", "").startswith("4,"))
    expect(place(page)).to_have_text(pointed)  # zooming keeps what is under the pointer
    page.mouse.down()
    page.mouse.move(700, 600, steps=2)
    page.mouse.up()
    page.mouse.click(700, 600)
    page.mouse.move(0, 0)
    expect(place(page)).to_have_text(pointed)  # and a drag takes it along
    wait_until(lambda: url_state(page)["at"] != "2,0,0")
    settle(page)

    again = visit(server, "/#" + page.url.partition("#")[2])
    settle(again)
    expect(place(again)).to_have_text(pointed)
    assert again.locator("#heat-map").evaluate(picture) == canvas.evaluate(picture)

    page.get_by_title(f"{name}/int8/b").click()
    expect(figure(page, f"against {name}/float/b")).to_have_text("differs")
    expect(place(page)).to_have_text(pointed)
    page.go_back()
    expect(page.locator("#name")).to_have_text(f"{name}/int8/a")

    nonsense = {"at": "-4,1e99,x", "zoom": "NaN,,1e400", "rows": 7, "colormap": "constructor"}
    go(page, name=f"{name}/float/a", **nonsense)
    expect(place(page)).to_have_text("c=0 h=89 w=0")
    expect(page.locator(".problem:visible")).to_have_count(0)


def test_it_asks_for_the_token_and_outlasts_a_lost_connection(visit, start_server):
    server = start_server(token="right+token")
    load(server.http, "conv1", np.array([4.0]))
    load(server.http, "empty", np.zeros((0, 3)))
    page = visit(server, link(name="conv1"))
    dialog = page.locator("#token-dialog")
    expect(dialog).to_be_visible()
    expect(dialog.locator(".problem")).to_be_hidden()
    dialog.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(dialog.locator(".problem")).to_be_visible()
    dialog.get_by_label("Token").fill("right+token")
    page.keyboard.press("Enter")
    expect(readout(page)).to_have_text("4")

    page.context.set_offline(True)
    expect(page.locator("#notice")).to_have_text("The service does not answer.")
    page.context.set_offline(False)
    expect(readout(page)).to_be_visible()

    linked = visit(server, "/#token=right+token&name=empty")
    expect(linked.locator("#notice")).to_contain_text("no elements")
    assert "token" not in linked.url

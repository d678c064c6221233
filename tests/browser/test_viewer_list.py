"""The list: groups, marks, filters, and what it costs."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.browser.viewer import link, readout, url_state, wait_in
from tests.support.api import load, npz, ok, register, url


def names(page):
    return page.locator("#tensors a .name")


def test_ten_thousand_tensors_are_searched_and_scrolled(visit, start_server):
    server = start_server()
    members = {f"block{count}/out": np.full(2, count, float) for count in range(10_000)}
    ok(server.http.post("/v1/load", content=npz(**members)))
    page = visit(server, "/")
    asked = []
    page.on("request", lambda request: "stats" in request.url and asked.append(request.url))
    rows = names(page)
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
    assert len(asked) < 150
    assert not [each for each in asked if each.endswith(("prefix=b", "prefix=block"))]


def test_it_groups_marks_and_filters(visit, start_server):
    server = start_server()
    layers = {f"layer{count}": np.ones(4) for count in range(300)}
    layers["layer214"][2], layers["layer250"][0] = np.nan, np.inf
    for prefix, members in [("runs/a/", layers), ("runs/b/", {"x": [1.0], "y": [2.0]})]:
        ok(server.http.post("/v1/load", params={"prefix": prefix}, content=npz(**members)))
    page = visit(server, "/")
    asked = []
    page.on("request", lambda request: "stats" in request.url and asked.append(request.url))
    expect(page.locator("#tensors .head")).to_have_text(["runs/a/300", "runs/b/2"])
    expect(names(page)).to_have_count(0)

    # No event tells of either of these.
    register(server.http, "later", dtype="float32", shape=[2])
    with open(load(server.http, "cut", np.ones(2))["path"], "r+b") as file:
        file.truncate(8)
    expect(page.locator("#tensors .mark")).to_have_text(["unwritten", "damaged"])
    assert not [each for each in asked if "runs" in each]

    for only, found in [("empty", ["later"]), ("torn", ["cut"])]:
        page.get_by_label("Filter").select_option(only)
        expect(names(page)).to_have_text(found)
    page.get_by_label("Filter").select_option("nonfinite")
    expect(names(page)).to_have_text(["layer214", "layer250"])
    expect(page.locator("#tensors .mark")).to_have_text(["NaN", "∞"])
    expect(page.locator("#unread")).to_be_hidden()
    assert len(asked) < 10

    load(server.http, "runs/a/layer214", np.ones(4))
    load(server.http, "runs/b/y", np.array([np.nan]))
    ok(server.http.delete(url("runs/a/layer250")))
    expect(names(page)).to_have_text(["y"])


def test_a_torn_tensor_is_marked_until_it_is_loaded_again(visit, server, client, name):
    load(server.http, name, np.ones(2))
    page = visit(server, link(search=name))
    expect(names(page)).to_have_count(1)
    shared = client[name].attach()
    with pytest.raises(ZeroDivisionError), shared.writing():
        raise ZeroDivisionError
    expect(page.locator("#tensors .mark")).to_have_text(["torn"])
    load(server.http, name, np.ones(2))
    expect(page.locator("#tensors .mark")).to_have_count(0)


def test_a_reloaded_run_is_listed_in_its_new_order(visit, server, name):
    def load_run(*layers):
        members = npz(**dict.fromkeys(layers, np.ones(2)))
        query = {"prefix": f"{name}/", "prune": True}
        ok(server.http.post("/v1/load", params=query, content=members))

    load_run("a", "b", "gone")
    page = visit(server, link(search=name))
    expect(names(page)).to_have_text(["a", "b", "gone"])
    load_run("b", "new", "a")
    expect(names(page)).to_have_text(["b", "new", "a"])


def test_a_change_before_the_stream_begins_is_not_lost(visit, server, name):
    load(server.http, f"{name}-old", np.ones(2))
    page = visit(server, "/healthz")
    page.add_init_script(
        "window.events = new MessageChannel(); SharedWorker = class { port = events.port1 }"
    )
    page.goto(server.url + link(search=name))
    expect(names(page)).to_have_text([f"{name}-old"])
    ok(server.http.delete(url(f"{name}-old")))
    load(server.http, f"{name}-new", np.ones(2))  # so the counts stay as they were
    page.evaluate("events.port2.postMessage({stream: {live: true, outages: 0}, changes: []})")
    expect(names(page)).to_have_text([f"{name}-new"])


def test_long_names_keep_their_numbers_and_the_list_widens(visit, server, name):
    for layer in (3, 13):
        load(server.http, f"{name}/model.layers.{layer}.post_attention_layernorm.weight", [1.0])
    page = visit(server, link(search=name))
    expect(names(page)).to_have_count(2)
    whole_pieces = """name => [...name.children].filter(piece =>
        piece.scrollWidth <= piece.clientWidth &&
        piece.getBoundingClientRect().right <= name.getBoundingClientRect().right + 1
    ).map(piece => piece.textContent)"""
    assert [each.evaluate(whole_pieces) for each in names(page).all()] == [["3"], ["13"]]

    page.locator("#list-width").drag_to(page.locator("main"), target_position={"x": 250, "y": 300})
    page.reload()
    assert "".join(names(page).last.evaluate(whole_pieces)) == names(page).last.text_content()


def test_after_back_the_search_field_and_the_list_agree(visit, server, name):
    for ending in ("one", "two"):
        load(server.http, f"{name}-{ending}", np.ones(2))
    page = visit(server, link(search=name))
    names(page).first.click()
    page.locator("#search").fill(f"{name}-two")
    expect(names(page)).to_have_count(1)
    wait_in(page, lambda: url_state(page)["search"] != name)
    page.go_back()
    expect(names(page)).to_have_count(2)
    expect(page.locator("#search")).to_be_focused()
    expect(page.locator("#search")).to_have_value(name)

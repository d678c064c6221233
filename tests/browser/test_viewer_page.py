"""Names, the URL, the token, messages and the first visit."""

import subprocess
import sys

import numpy as np
from playwright.sync_api import expect

from tests.browser.viewer import drop, edit_url, figure, go, link, place, readout, settle, url_state
from tests.support.api import assert_same, fetch, load, register
from tests.support.server import ROOT, wait_until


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


def test_the_token_dialog_says_where_this_token_is(visit, start_server, shm_path):
    given = visit(start_server(token="given"), "/").locator("#token-dialog")
    expect(given.get_by_text("was started with")).to_be_visible()
    expect(given.get_by_text("tensorside token")).to_be_hidden()

    server = start_server("--read-token", "reader", data_dir=shm_path / "other")
    made = visit(server, "/").locator("#token-dialog")
    expect(made.get_by_text("tensorside token")).to_be_visible()


def test_a_token_pasted_with_curly_quotes_works(visit, start_server):
    server = start_server(token="s3cret")
    load(server.http, "conv1", np.array([4.0]))
    expect(readout(visit(server, "/#name=conv1&token=“s3cret”"))).to_have_text("4")

    page = visit(server, "/#name=conv1&token=s3→cret")
    expect(page.locator("#token-dialog .problem")).to_be_visible()
    expect(page.get_by_text("does not answer")).to_have_count(0)
    page.get_by_label("Token").fill(" “s3cret” ")
    page.keyboard.press("Enter")
    expect(readout(page)).to_have_text("4")


def test_a_read_token_sees_everything_and_no_way_to_write(visit, start_server):
    server = start_server("--read-token", "reader", token="writer")
    page = visit(server, "/#token=reader")
    expect(page.get_by_text("Nothing is loaded yet.")).to_be_visible()
    drop(page, **{"x.npy": b""})
    for hidden in ("#choose", "#first-steps", "#how-to-drop", "#load-dialog"):
        expect(page.locator(hidden)).to_be_hidden()

    for tensor in ("a/x", "b/x"):
        load(server.http, tensor, np.ones(3))
    edit_url(page, prefix="a/", against="b/")
    expect(figure(page, "the runs")).to_have_text("are close")
    expect(page.locator("#load-dialog")).to_be_hidden()


def test_an_empty_service_offers_the_sample_and_lines_that_work(visit, start_server, tmp_path):
    server = start_server()
    page = visit(server, "/")
    curl, python = (page.locator(f"#{kind}-lines").inner_text() for kind in ("curl", "python"))
    page.get_by_role("button", name="Load the sample").click()
    expect(readout(page)).to_have_text("0.25")
    assert_same(fetch(server.http, "conv1"), np.load(ROOT / "examples/conv1.npy"))

    def output_of(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True, stderr=subprocess.DEVNULL)

    assert output_of("sh", "-ec", curl).endswith('{"value":0.25,"version":2}')
    assert float(output_of(sys.executable, "-c", python)) == fetch(server.http, "frame")[0, 2, 3, 4]


def test_messages_use_the_words_of_the_page(page, http, name):
    edit_url(page, name=name)
    expect(page.locator("#notice")).to_contain_text(name)
    expect(page.locator("#notice")).not_to_contain_text("GET")

    register(http, name, dtype="float32", shape=[4, 4], fill=1)
    go(page, name=name, low=5, high=2)
    expect(page.locator("#plane .problem")).to_have_text(
        "the scale's low end 5.0 lies above its high end 2.0; swap them"
    )

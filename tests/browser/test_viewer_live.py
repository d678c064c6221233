"""Tensors that change while they are shown, and requests that are slow or lost."""

import itertools
import re
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.browser.viewer import figure, hold, link, place, readout, settle, wait_in
from tests.support.api import load, ok, url


def checks_of(name):
    return re.compile(rf"/v1/tensors/{name}\?")


@contextmanager
def rewriting(http, name, shapes):
    """Version after version, each with its maximum at [2, 3]."""
    stop = threading.Event()

    def write():
        for count, shape in enumerate(itertools.cycle(shapes)):
            array = np.zeros(shape)
            array[2, 3] = count + 1
            load(http, name, array, replace=True)
            if stop.wait(0.08):
                return

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield
    finally:
        stop.set()
        writer.join()


def test_a_lost_version_check_holds_up_no_write_or_delete(visit, server, name):
    load(server.http, name, np.full(3, 1.0))
    page = visit(server, link(name=name))
    settle(page)
    held = hold(page, checks_of(name), times=1)
    wait_in(page, lambda: held)
    for version in range(2, 31):
        load(server.http, name, np.full(3, float(version)))
    expect(readout(page)).to_have_text("30")
    expect(page.locator("#facts")).to_contain_text("version 30")
    ok(server.http.delete(url(name)))
    expect(page.locator("#panels")).to_be_hidden()


def test_it_says_so_while_it_cannot_check(visit, server, name):
    load(server.http, name, np.ones(3))
    page = visit(server, link(name=name))
    settle(page)
    hold(page, checks_of(name))
    expect(page.locator("#banner")).to_contain_text("out of date")
    load(server.http, name, np.full(3, 2.0))
    expect(readout(page)).to_have_text("2")  # the event alone does that
    page.unroute(checks_of(name))
    expect(page.locator("#banner")).to_be_hidden()


def test_a_card_whose_request_is_lost_says_so_and_asks_again(visit, server, name):
    load(server.http, name, np.ones((3, 3)))
    page = visit(server, link(name=name))
    settle(page)
    hold(page, "**/stats?bins*", times=1)
    load(server.http, name, np.full((3, 3), 2.0))
    expect(page.locator("#summary .version.differs")).to_have_text("v1, out of date")
    load(server.http, name, np.full((3, 3), 3.0))
    expect(figure(page, "max")).to_have_text("3")
    expect(page.locator("#summary .version")).to_have_text("v3")


def test_it_keeps_up_where_no_event_arrives(visit, server, name):
    """As behind a proxy that holds streams back."""
    load(server.http, f"{name}/x", np.ones(3))
    page = visit(server, "/healthz")
    page.add_init_script("SharedWorker = class { port = new MessageChannel().port1 }")
    page.goto(server.url + link(name=f"{name}/x", search=name))
    settle(page)
    load(server.http, f"{name}/x", np.full(3, 2.0))
    load(server.http, f"{name}/y", np.ones(3))
    expect(readout(page)).to_have_text("2")
    expect(page.locator("#tensors a")).to_have_count(2)


def test_more_tabs_than_connections_all_follow(visit, server, name):
    load(server.http, name, np.ones(1))
    first = visit(server, link(name=name, search=name))
    tabs = [first, *(first.context.new_page() for _ in range(6))]
    for tab in tabs[1:]:
        tab.goto(first.url)
        expect(readout(tab)).to_have_text("1")
    first.close()
    hold(tabs[-1], checks_of(name))  # so only an event can tell it
    load(server.http, name, np.full(1, 2.0))
    for tab in tabs[1:]:
        expect(readout(tab)).to_have_text("2")


@pytest.mark.parametrize("shapes", [[(6, 6)], [(6, 6), (7, 6)]], ids=["written", "replaced"])
def test_reloads_lose_no_click_or_focus_and_empty_no_card(visit, server, name, shapes):
    load(server.http, name, np.zeros((6, 6)))
    page = visit(server, link(name=name))
    settle(page)
    page.evaluate(
        """() => new MutationObserver(() => {
            for (const part of ['#summary .figures', '#numbers table', '#histogram .bars'])
                if (!document.querySelector(part).children.length) window.emptied = part;
            if (document.querySelector('#plane').ariaBusy === 'true') window.emptied = 'plane';
        }).observe(document.body, {childList: true, subtree: true, attributes: true})"""
    )

    def across_a_version():
        expect(figure(page, "max")).not_to_have_text(figure(page, "max").inner_text())

    def click_slowly(target):
        target.hover()
        page.mouse.down()
        across_a_version()
        page.mouse.up()

    with rewriting(server.http, name, shapes):
        expect(figure(page, "max")).not_to_have_text("0")
        click_slowly(figure(page, "max"))
        expect(place(page)).to_have_text("[2, 3]")
        click_slowly(page.get_by_title("[1, 2]: 0"))
        expect(place(page)).to_have_text("[1, 2]")
        button = page.get_by_title("Go to the minimum")
        button.focus()
        across_a_version()
        expect(button).to_be_focused()
    assert page.evaluate("window.emptied") is None

"""The viewer, as a user meets it: by pointing, reading and looking."""

import re
from urllib.parse import parse_qsl, urlencode

import numpy as np
from playwright.sync_api import expect

from tests.support.server import wait_until

NAN_COLOUR = (255, 0, 255)

_FRAMES = "() => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
_PIXELS = """canvas => {
    const data = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data;
    const found = [];
    for (let at = 0; at < data.length; at += 4) {
        if (COLOUR.every((part, channel) => data[at + channel] === part))
            found.push([Math.floor(at / 4 / canvas.width), (at / 4) % canvas.width]);
    }
    return found.slice(0, 20000);
}"""


def link(**state):
    return "/#" + urlencode(state)


def url_state(page):
    return dict(parse_qsl(page.evaluate("location.hash.slice(1)")))


def edit_url(page, **state):
    page.evaluate("hash => { location.hash = hash }", link(**state)[1:])


def go(page, **state):
    """Opens a tensor."""
    edit_url(page, **state)
    page.mouse.move(0, 0)
    expect(page.locator("#name")).to_have_text(state["name"])
    settle(page)


def settle(page):
    """Waits until every card shows its answer."""
    page.evaluate(_FRAMES)
    expect(page.locator("#panels")).to_be_visible()
    expect(page.locator(".card[aria-busy=true]:visible")).to_have_count(0)


def figure(page, label):
    return (
        page.locator(".figures > :visible")
        .filter(has=page.get_by_text(label, exact=True))
        .locator("strong")
    )


def readout(page, line="value"):
    return page.locator(f"#readout .{line} strong")


def place(page):
    return page.locator("#readout .place")


def point_at(page, y, x):
    """Gives the index and the numbers that the tooltip shows for a point on the heat map."""
    canvas = page.locator("#heat-map")
    box = canvas.bounding_box()
    page.mouse.move(box["x"] + x + 0.5, box["y"] + y + 0.5)
    page.evaluate(_FRAMES)
    expect(page.locator("#tooltip .value")).to_be_visible()
    where, *lines = page.locator("#tooltip :is(.place, strong)").all_inner_texts()
    return tuple(map(int, re.findall(r"\d+", where))), lines


def colour_at(page, y, x):
    read = "(canvas, [y, x]) => [...canvas.getContext('2d').getImageData(x, y, 1, 1).data]"
    return tuple(page.locator("#heat-map").evaluate(read, [y, x])[:3])


def pixels_of(page, selector, colour):
    """Where on a canvas this colour is, as rows of (y, x)."""
    script = _PIXELS.replace("COLOUR", str(list(colour)))
    return np.array(page.locator(selector).evaluate(script), int).reshape(-1, 2)


def middle_of(page, selector, colour):
    found = pixels_of(page, selector, colour)
    assert len(found), f"{selector} has no pixel of {colour}"
    return tuple(map(int, np.median(found, axis=0)))


def drop(page, **files):
    """Drops files, given as name=bytes, on the page."""
    transfer = page.evaluate_handle(
        """files => {
            const transfer = new DataTransfer();
            for (const [name, bytes] of files)
                transfer.items.add(new File([Uint8Array.from(bytes)], name));
            return transfer;
        }""",
        [[name, list(content)] for name, content in files.items()],
    )
    page.dispatch_event("main", "drop", {"dataTransfer": transfer})


def drop_from_disk(page, *paths):
    """As a file manager does, so that folders come as folders."""
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 700, "y": 60, "data": data})


def hold(page, pattern, times=None):
    """Such requests are never answered. Gives the list of them."""
    held = []
    page.route(pattern, lambda route: held.append(route), times=times)
    return held


def wait_in(page, condition):
    """Playwright calls a test's handlers only while the test is calling Playwright."""
    return wait_until(lambda: page.evaluate("1") and condition(), 10)

"""Chromium, from PATH. A page may ask only the test's own server, and may raise no error."""

import shutil
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

TIMEOUT_MS = 30_000
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


# Not for the session: Playwright keeps an event loop running, which would upset other tests.
@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("the browser tests need chromium on PATH")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@contextmanager
def _watched_page(browser, server):
    faults = []

    def on_request(request):
        if not request.url.removeprefix("blob:").startswith((f"{server.url}/", "data:")):
            faults.append(f"asked for {request.url}")

    def on_console(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    with browser.new_context(
        viewport={"width": 1440, "height": 900}, ignore_https_errors=True
    ) as context:
        context.set_default_timeout(2 * TIMEOUT_MS)  # Swagger UI is slow to draw
        context.on("request", on_request)
        context.on("console", on_console)
        context.on("weberror", lambda error: faults.append(error.error.stack))
        yield context.new_page()
    assert not faults


@pytest.fixture
def visit(browser):
    """visit(server, "/docs") opens a page in a new tab, with nothing remembered."""
    with ExitStack() as stack:

        def open_page(server, path):
            page = stack.enter_context(_watched_page(browser, server))
            page.goto(server.url + path)
            return page

        yield open_page


@pytest.fixture(scope="module")
def page(browser, server):
    """The viewer, in one tab for all the tests of a file."""
    with _watched_page(browser, server) as shared:
        shared.goto(server.url)
        yield shared

"""Both pages through deploy/nginx.conf: over TLS, under a prefix, with a slash in the name."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.browser.test_swagger import answer, execute, route
from tests.support.api import load
from tests.support.nginx import needs_nginx, shipped_nginx

pytestmark = needs_nginx


@pytest.fixture
def proxied(start_server, tmp_path):
    server = start_server("--root-path", "/tensors", token="secret")
    load(server.http, "cam/stats", np.full((2, 2), 12345))
    with shipped_nginx(tmp_path, server) as address:
        yield SimpleNamespace(url=address, http=server.http)


def test_swagger_executes_under_the_prefix(visit, proxied):
    block = route(visit(proxied, "/docs#token=secret"), "describe")
    block.locator("tr[data-param-name=name] input").fill("cam/stats")
    assert execute(block) == 200
    assert json.loads(answer(block))["name"] == "cam/stats"


def test_the_viewer_shows_a_tensor_and_its_next_version(visit, proxied):
    page = visit(proxied, "/#token=secret")
    page.get_by_text("stats", exact=False).first.click()
    expect(page.locator("main")).to_contain_text("12345")
    load(proxied.http, "cam/stats", np.full((2, 2), 54321))
    expect(page.locator("main")).to_contain_text("54321")

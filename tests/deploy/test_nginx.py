"""The client and plain HTTP through deploy/nginx.conf. tests/browser has the pages."""

import os

import numpy as np
import pytest

from tensorside_client import Client
from tests.api.wire import chunked, client_of
from tests.support.api import assert_same, fetch, load, npy, ok, refused, url
from tests.support.nginx import free_port, needs_nginx, nginx, shipped_nginx

pytestmark = needs_nginx

LARGE = np.arange(4 << 20, dtype="f8")


@pytest.fixture
def proxied(start_server, tmp_path, monkeypatch):
    server = start_server("--root-path", "/tensors", token="secret")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "tensors.crt"))
    with shipped_nginx(tmp_path, server) as address:
        yield address


def test_the_client_keeps_names_and_moves_large_tensors(proxied):
    with Client(proxied, token="secret") as client:
        names = ["cam", "cam/stats", "a//b", "a/../b", "50% é?#+", "/x/"]
        for number, name in enumerate(names):
            client.load(name, np.full(2, number))
        assert [client[name][1] for name in names] == list(range(len(names)))
        assert_same(client.load("large", LARGE)[...], LARGE)
        events = client.events("cam/")
        assert next(events).name == "cam/stats"  # so nothing buffers the stream
        events.close()


def test_streamed_bodies_and_early_refusals(proxied):
    with client_of(proxied, {"Authorization": "Bearer secret"}) as http:
        ok(http.put("/v1/tensors/run/t/data", content=chunked(npy(LARGE), 1 << 20)))
        assert_same(fetch(http, "run/t"), LARGE)
        refused(http.put(url("run/t", "/data"), content=npy(LARGE[1:])), "shape_mismatch")
        assert ok(http.get("/openapi.json")).json()["servers"] == [{"url": "/tensors"}]
    with client_of(proxied) as stranger:
        refused(stranger.get("/v1/tensors"), "unauthorized")


def test_without_a_token_the_shipped_proxy_is_refused(start_server, tmp_path):
    server = start_server("--root-path", "/tensors")
    with shipped_nginx(tmp_path, server) as address, client_of(address) as http:
        assert "--token" in refused(http.get("/v1/tensors"), "forbidden")


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_without_a_token_a_default_proxy_pass_is_refused(server, tmp_path, name, version):
    if version == "1.1" and os.geteuid() != 0:
        pytest.skip("nginx's workers are another user only if root starts it")
    load(server.http, name, np.array(1))
    port, passing = free_port(), f"proxy_pass {server.url}; proxy_http_version {version};"
    block = f"server {{ listen 127.0.0.1:{port}; location / {{ {passing} }} }}"
    with nginx(tmp_path, port, block), client_of(f"http://127.0.0.1:{port}") as http:
        for method in ("GET", "DELETE"):
            assert "--token" in refused(http.request(method, url(name)), "forbidden")

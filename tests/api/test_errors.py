"""What holds for every route: problem+json, and no parameter that is ignored."""

import fcntl

import numpy as np
import pytest

from app.routes import ROUTERS
from tests.api.wire import answer_on, begun
from tests.support.api import load, ok, refused, url

ROUTES = [(*route.methods, route.path) for router in ROUTERS for route in router.routes]


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_an_unknown_parameter_is_refused(http, name, method, path):
    query = {"prefix": name} if (method, path) == ("DELETE", "/v1/tensors") else {}
    reply = http.request(method, path.format(name=name), params=query | {"layuot": "NCHW"})
    assert "layuot" in refused(reply, "invalid_request")


@pytest.mark.parametrize(
    "target",
    [
        "?prefix=a&prefix=a",
        "/a/at?c=0&c=0",
        "/a/at?index=0&index=0",
        "/a/data?layout=HW&%6Cayout=HW",
    ],
)
def test_a_repeated_parameter_is_refused(http, target):
    assert "twice" in refused(http.get(f"/v1/tensors{target}"), "invalid_request")


@pytest.mark.parametrize("query", ["bins=0", "bins=many", "dequantize=maybe", "layout=", "by=%FF"])
def test_a_bad_value_is_refused(http, name, query):
    load(http, name, np.ones(2))
    refused(http.get(url(name, f"/stats?{query}")), "invalid_request")


@pytest.mark.parametrize("path", ["/nothing", "/v1", "/v2/tensors", "/static/nothing.js"])
def test_an_unknown_path(http, path):
    assert "/docs" in refused(http.get(path), "not_found")


@pytest.mark.parametrize(
    ("method", "path", "allowed"),
    [
        ("POST", "/v1/tensors/a/data", {"GET", "PUT"}),
        ("PUT", "/v1/load", {"POST"}),
        ("DELETE", "/healthz", {"GET"}),
        ("POST", "/docs", {"GET"}),
        ("PUT", "/openapi.json", {"GET"}),
    ],
)
def test_a_wrong_method(http, method, path, allowed):
    reply = http.request(method, path, content=b"body")
    refused(reply, "method_not_allowed")
    assert set(reply.headers["allow"].split(", ")) - {"HEAD"} == allowed


def test_a_request_that_is_not_http(server):
    with begun(server, "GET", "/v1/tensors/a name/at") as sock:
        assert "percent-encode" in refused(answer_on(sock), "invalid_request")


def test_a_lock_that_is_kept_gives_busy(start_server):
    http = start_server("--max-lock-seconds", 0.2).http
    with open(load(http, "a", np.ones(2))["path"]) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        for reply in (
            http.get(url("a", "/at?index=0")),
            http.get(url("a", "/stats")),
            http.put(url("a", "/at?index=0"), json={"value": 2}),
        ):
            refused(reply, "busy")
            assert reply.headers["retry-after"].isdigit()
        assert "tensorside_lock_waits_total 3.0" in http.get("/metrics").text
    assert ok(http.get(url("a", "/at?index=0"))).json() == {"value": 1, "version": 1}

"""A request whose caller has gone does not happen, and holds up nobody."""

import fcntl
import os
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tests.api.test_access import plain_uvicorn
from tests.api.wire import begun, client_of
from tests.promises.test_stalls import neighbours_lock
from tests.support.api import assert_same, fetch, load, npy, npz, ok, url
from tests.support.server import wait_until

SMALL, LARGE = np.arange(4.0), np.arange(1 << 19, dtype="f8")
WRITES = {
    "small load": (SMALL, "PUT", "{}/data", npy(SMALL + 1)),
    "large load": (LARGE, "PUT", "{}/data", npy(LARGE + 1)),
    "replace": (SMALL, "PUT", "{}/data?replace=true", npy(LARGE)),
    "element": (SMALL, "PUT", "{}/at?index=0", b'{"value": 9}'),
    "scatter": (SMALL, "POST", "{}/scatter", b'{"index": [0], "values": [9]}'),
    "buffer": (SMALL, "PUT", "{}/buffer", (SMALL + 1).tobytes()),
    "archive": (SMALL, "POST", "/v1/load?prefix={name}/", npz(t=SMALL + 1, other=SMALL)),
    "delete": (SMALL, "DELETE", "{}", b""),
}


@pytest.fixture(scope="module", params=["serve", "uvicorn"])
def service(request, tmp_path_factory):
    with ExitStack() as stack:
        if request.param == "serve":
            address = request.getfixturevalue("server").url
        else:
            address = stack.enter_context(plain_uvicorn(tmp_path_factory.mktemp("plain")))
        http = stack.enter_context(client_of(address))
        yield SimpleNamespace(http=http, port=http.base_url.port)


def counter(http, line_start):
    lines = ok(http.get("/metrics")).text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(line_start))


def cancelled(http):
    lines = ok(http.get("/metrics")).text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if 'status="408"' in line)


@pytest.mark.parametrize("kind", WRITES)
def test_a_write_whose_caller_gave_up_never_lands(service, name, kind):
    http, (old, method, target, body) = service.http, WRITES[kind]
    descriptor = load(http, f"{name}/t", old)
    waits, dropped = counter(http, "tensorside_lock_waits_total"), cancelled(http)
    target = target.format(url(f"{name}/t"), name=name)
    with neighbours_lock(descriptor, fcntl.LOCK_SH):
        with begun(service, method, target, content_length=len(body)) as sock:
            sock.sendall(body)
            wait_until(lambda: counter(http, "tensorside_lock_waits_total") > waits)
        time.sleep(0.02)  # a server other than ours has to notice
    wait_until(lambda: cancelled(http) > dropped)
    assert ok(http.get(f"/v1/tensors?prefix={name}")).json()["tensors"][0]["version"] == 1
    assert_same(fetch(http, f"{name}/t"), old)


@pytest.mark.parametrize("kind", ["replace", "archive", "delete"])
def test_nor_does_one_that_was_waiting_for_the_catalog(service, name, kind):
    http, (old, method, target, body) = service.http, WRITES[kind]
    folder = os.open(Path(load(http, f"{name}/t", old)["path"]).parents[1], os.O_RDONLY)
    waits, dropped = counter(http, "tensorside_lock_waits_total"), cancelled(http)
    fcntl.flock(folder, fcntl.LOCK_EX)
    try:
        target = target.format(url(f"{name}/t"), name=name)
        with begun(service, method, target, content_length=len(body)) as sock:
            sock.sendall(body)
            wait_until(lambda: counter(http, "tensorside_lock_waits_total") > waits)
        time.sleep(0.02)
    finally:
        os.close(folder)
    wait_until(lambda: cancelled(http) > dropped)
    assert len(ok(http.get(f"/v1/tensors?prefix={name}")).json()["tensors"]) == 1
    assert_same(fetch(http, f"{name}/t"), old)


@pytest.mark.parametrize(
    "request_line", ["GET /stats?bins=9", "POST /compare?with={}", "GET /image"]
)
def test_a_scan_stops_when_its_caller_has_gone(service, name, request_line):
    """The tensor repeats one row, so that a whole scan would keep the lock for many seconds."""
    http, (method, tail) = service.http, request_line.format(name).split()
    rows = {"dtype": "int8", "shape": [1 << 18, 60_000], "strides": [0, 1], "fill": 1}
    descriptor = ok(http.put(url(name), json=rows)).json()
    dropped = cancelled(http)
    with open(descriptor["path"], "rb") as file, begun(service, method, url(name, tail)):

        def is_locked():
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
            fcntl.flock(file, fcntl.LOCK_UN)

        wait_until(is_locked)
    wait_until(lambda: cancelled(http) > dropped)
    ok(http.delete(url(name)))

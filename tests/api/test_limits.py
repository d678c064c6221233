"""Every limit: its default, that it can be set, and that the refusal reaches the client."""

import numpy as np
import pytest
import requests
import safetensors.numpy

from core.formats.npy import npy_header
from tests.api.wire import answer_on, begun, chunked, curl
from tests.support.api import assert_same, fetch, load, npy, npz, ok, refused, register, url

FRAMINGS = pytest.mark.parametrize("framed", [bytes, chunked])


@pytest.fixture(scope="module")
def tight(start_shared_server):
    options = "--max-tensor-bytes 1MiB --max-header-bytes 128 --max-json-bytes 1KiB --capacity 3Mi"
    options += " --max-json-values 10 --max-points 20 --max-entries 4 --max-pixels 100"
    return start_shared_server(*options.split(), env={"TENSORSIDE_MAX_MEMBERS": "3"}).http


@pytest.mark.parametrize(
    ("method", "tail", "body", "limit"),
    [
        ("PUT", "x", b'{"dtype": "int8", "shape": [17179869185]}', 16 << 30),
        ("PUT", "x", b'{"dtype": "int8", "shape": [17179869185], "strides": [0]}', 16 << 30),
        ("PUT", "x", b'{"dtype": "int8", "shape": [1], "size": 17179869185}', 16 << 30),
        ("PUT", "x/data", npy_header(np.dtype("i1"), (2**34 + 1,)), 16 << 30),
        ("PUT", "x/data", b"\x93NUMPY\2\0\1\0\1\0", 64 << 10),
        ("PUT", "x", b" " * ((8 << 20) + 1), 8 << 20),
        ("GET", "/data?format=json", b"", 1_000_000),
        ("POST", "/at", npy_header(np.dtype("i1"), (16_000_001, 1)), 16_000_000),
        ("GET", "/stats?bins=65537", b"", 65_536),
        ("GET", "/stats?top=65537", b"", 65_536),
        ("GET", "/stats?by=0", b"", 65_536),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_the_defaults(http, name, method, tail, body, limit):
    register(http, name, dtype="int8", shape=[1_000_001], strides=[0], fill=1)
    reply = http.request(method, url(name, tail), content=body)
    assert f"limit of {limit:,};" in refused(reply, "too_large")


@FRAMINGS
def test_the_size_of_a_tensor(tight, name, framed):
    large = np.zeros((1 << 20) + 1, "u1")
    load(tight, name, large[1:])
    for method, target, body in [
        ("PUT", url(f"{name}x", "/data"), npy(large)),
        ("POST", url(name, "/compare"), npy(large[1:].astype("u2"))),
        ("POST", f"/v1/load?prefix={name}", npz(compressed=True, x=large)),
        ("POST", f"/v1/load?prefix={name}", safetensors.numpy.save({"x": large})),
    ]:
        reply = tight.request(method, target, content=framed(body))
        assert "--max-tensor-bytes" in refused(reply, "too_large")
    ok(tight.delete(url(name)))


@FRAMINGS
def test_the_size_of_a_header(tight, name, framed):
    reply = tight.put(url(name, "/data"), content=framed(npy(np.zeros((1,) * 32))))
    assert "--max-header-bytes" in refused(reply, "too_large")


@FRAMINGS
def test_the_size_of_json(tight, name, framed):
    for method, tail, body in [
        ("PUT", "", b'{"dtype": "int8", "shape": [1]}'),
        ("PUT", "/at?index=0", b'{"value": 1}'),
        ("POST", "/at", b'{"index": [[0]]}'),
    ]:
        reply = tight.request(method, url(name, tail), content=framed(body.ljust(1025)))
        assert "--max-json-bytes" in refused(reply, "too_large")
        ok(tight.request(method, url(name, tail), content=framed(body.ljust(1024))))


@FRAMINGS
def test_values_and_points(tight, name, framed):
    def post(body):
        return tight.post(url(name, "/at"), content=framed(body))

    load(tight, name, np.ones(11), layout="C")
    ok(tight.get(url(name, "/data?format=json&c=1:")))
    assert ".npy" in refused(tight.get(url(name, "/data?format=json")), "too_large")
    ok(post(b'{"c": %r}' % list(range(10))))
    assert ".npy" in refused(post(b'{"c": %r}' % list(range(11))), "too_large")
    ok(post(npy(np.zeros((20, 1), int))))
    assert "--max-points" in refused(post(npy(np.zeros((21, 1), int))), "too_large")


@FRAMINGS
@pytest.mark.parametrize("save", [lambda arrays: npz(**arrays), safetensors.numpy.save])
def test_members(tight, name, framed, save):
    def post(names):
        body = save(dict.fromkeys(names, np.ones(1)))
        return tight.post(f"/v1/load?prefix={name}", content=framed(body))

    assert "--max-members" in refused(post("abcd"), "too_large")
    assert [tensor["version"] for tensor in ok(post("abc")).json()["loaded"]] == [1] * 3


def test_entries_and_pixels(tight, name):
    load(tight, name, np.ones((40, 40)), layout="HW")
    ok(tight.get(url(name, "/stats?bins=4&top=4")))
    ok(tight.get(url(name, "/stats?by=h&h=:4")))
    for query in ("bins=5", "top=5", "by=h&h=:5"):
        refused(tight.get(url(name, f"/stats?{query}")), "too_large")
    assert tight.get(url(name, "/image")).headers["image-shrink"] == "4"


@FRAMINGS
def test_the_capacity_counts_buffers_and_staged_loads(tight, name, framed):
    def put(end, value):
        body = npy(np.full(900_000, value, "u1"))
        return tight.put(url(name + end, "/data"), content=framed(body))

    for end in "abc":
        ok(put(end, 1))
    for end in "da":
        assert "--capacity" in refused(put(end, 2), "no_space")
    assert fetch(tight, f"{name}a").max() == 1
    ok(tight.delete(url(f"{name}c")))
    ok(put("a", 2))
    ok(tight.delete(f"/v1/tensors?prefix={name}"))


@pytest.fixture(scope="module")
def large_file(tmp_path_factory):
    """Larger than the socket's buffers, so that the answer comes while the client still sends."""
    path = tmp_path_factory.mktemp("upload") / "large.npy"
    np.lib.format.open_memmap(path, "w+", "u1", (48 << 20,))
    return path


@pytest.mark.parametrize("client", ["curl", "curl -F", "httpx", "requests", "requests, chunked"])
@pytest.mark.parametrize(("query", "code"), [("", "dtype_mismatch"), ("?no=1", "invalid_request")])
def test_an_early_refusal_reaches_the_client(server, name, large_file, client, query, code):
    register(server.http, name, dtype="float32", shape=[2])
    target = url(name, f"/data{query}")
    with large_file.open("rb") as file, requests.Session() as session:
        session.trust_env = False
        pieces = iter(lambda: file.read(1 << 20), b"")
        reply = {
            "curl": lambda: curl(server, target, "-T", large_file),
            "curl -F": lambda: curl(server, target, "-X", "PUT", "-F", f"file=@{large_file}"),
            "httpx": lambda: server.http.put(target, content=file),
            "requests": lambda: session.put(server.url + target, data=file),
            "requests, chunked": lambda: session.put(server.url + target, data=pieces),
        }[client]()
    refused(reply, code)


def test_a_refusal_needs_only_the_header(server, name):
    register(server.http, name, dtype="float32", shape=[2])
    with begun(server, "PUT", url(name, "/data"), content_length=(1 << 30) + 128) as sock:
        sock.sendall(npy_header(np.dtype("f4"), (1 << 28,)))
        refused(answer_on(sock), "shape_mismatch")


def test_a_stalled_upload_is_dropped_and_changes_nothing(start_server):
    server, array = start_server("--max-stall-seconds", 1), np.ones(1 << 20, "u1")
    register(server.http, "a", dtype="uint8", shape=array.shape, fill=7)
    with begun(server, "PUT", url("a", "/data"), content_length=len(npy(array))) as sock:
        sock.sendall(npy(array)[:5000])
        assert "stood still" in refused(answer_on(sock), "bad_file")
    assert_same(fetch(server.http, "a"), array * 7)

"""Several requests on one connection: each gets its own answer, and no other."""

import io
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import parse_headers

import numpy as np
import pytest

from tests.support.api import assert_same, counting, fetch, load, npy, url

LARGE = counting((1 << 22,))
UPGRADE = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"


def request(method, target, body=b"", headers=""):
    length = f"Content-Length: {len(body)}\r\n" * bool(body)
    return f"{method} {target} HTTP/1.1\r\nHost: localhost\r\n{headers}{length}\r\n".encode() + body


@contextmanager
def connected(server):
    """Gives `send`, and `answer`: the next status and body, or None at the end."""
    with socket.create_connection(("127.0.0.1", server.port), 30) as sock, sock.makefile("rb") as f:

        def answer():
            with suppress(ConnectionResetError):
                if line := f.readline():
                    return int(line[9:12]), f.read(int(parse_headers(f)["content-length"] or 0))

        yield sock.sendall, answer


@pytest.mark.parametrize("array", [counting((3,)), LARGE], ids=["small", "large"])
def test_an_offer_of_http2_is_ignored(server, name, array):
    with connected(server) as (send, answer):
        send(request("PUT", url(name, "/data"), npy(array), UPGRADE))
        assert answer()[0] == 201
        send(request("GET", url(name, "/at?index=2"), headers=UPGRADE) + request("GET", "/healthz"))
        assert [json.loads(answer()[1]) for _ in "12"] == [
            {"value": 3, "version": 1},
            {"status": "ok"},
        ]
    assert_same(fetch(server.http, name), array)


def test_a_body_is_never_taken_for_a_request(server, name):
    load(server.http, name, counting((3,)))
    inner = request("DELETE", url(name))
    with connected(server) as (send, answer):
        send(request("GET", "/healthz", inner, UPGRADE)[: -len(inner)])
        assert answer()[0] == 200
        send(inner + request("GET", url(name)))
        assert answer()[0] == 200


@pytest.mark.parametrize("surplus", range(-1, 5))
def test_the_connection_goes_on_after_a_form_of_any_length(server, name, surplus):
    start = b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\n'
    end = b"\r\n--b--\r\n"
    array = np.ones((2 << 20) + surplus - len(start + end) - 128, "u1")
    kind = "Content-Type: multipart/form-data; boundary=b\r\n"
    with connected(server) as (send, answer):
        send(request("PUT", url(name, "/data"), start + npy(array) + end, kind))
        assert answer()[0] == 201
        send(request("GET", "/healthz"))
        assert answer()[0] == 200


def test_requests_in_line_behind_a_download(server, name):
    load(server.http, name, LARGE)
    read = request("GET", url(name, "/at?index=0"))
    write = request("PUT", url(name, "/at?index=0"), b'{"value": 7}')
    with connected(server) as (send, answer):
        send(request("GET", url(name, "/data")) + read + write + read)
        assert_same(np.load(io.BytesIO(answer()[1])), LARGE)
        assert [json.loads(answer()[1])["value"] for _ in "123"] == [1, 7, 7]


def test_junk_after_a_request_does_not_take_its_answer(server, name):
    load(server.http, name, LARGE)
    write = request("PUT", url(name, "/at?index=0"), b'{"value": 1}')
    for asked, expected in [
        (request("GET", url(name, "/data?format=raw")), LARGE.tobytes()),
        (write, b'{"value":1.0,"version":2}'),
    ]:
        with connected(server) as (send, answer):
            send(asked + b"junk \0\r\n\r\n")
            assert answer() == (200, expected)
            assert answer() is None


def test_a_head_without_end_is_refused(server):
    with connected(server) as (send, answer):
        send(b"GET /healthz HTTP/1.1\r\nX: " + b"x" * (128 << 10))
        assert answer()[0] == 413


def test_requests_in_line_are_not_all_kept(start_server):
    server, count = start_server(), 60_000

    def peak_kib():
        with open(f"/proc/{server.process.pid}/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))

    before = peak_kib()
    with connected(server) as (send, answer), ThreadPoolExecutor() as threads:
        threads.submit(send, request("GET", "/healthz") * count)
        assert all(answer()[0] == 200 for _ in range(count))
    assert peak_kib() - before < 64 << 10


@pytest.mark.parametrize("hosts", [b"", b"Host: localhost\r\nHost: localhost\r\n"])
def test_the_shortcut_does_not_skip_the_check_of_host(server, name, hosts):
    load(server.http, name, np.array(1))
    with connected(server) as (send, answer):
        for _ in range(2):
            send(request("GET", url(name, "/at")))
            assert answer()[0] == 200
        send(b"GET %b HTTP/1.1\r\n%b\r\n" % (url(name, "/at").encode(), hosts))
        assert answer()[0] == 400

"""A small request takes a shortcut once its like has passed on its connection. Nothing shows it."""

import socket
import sys
import time
from unittest import mock

import numpy as np
import pytest

from tests.api.wire import answer_on, begun
from tests.support.api import assert_same, counting, fetch, load, npy, ok, refused, url
from tests.support.server import Server, wait_until

FRAME = counting((100_000,))


def put(name, body, head=""):
    line = f"PUT {url(name, '/data')} HTTP/1.1\r\nHost: localhost\r\n"
    return f"{line}{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


@pytest.fixture
def sock(server, name):
    """A connection that has loaded version 2, and left a staging file warm."""
    load(server.http, name, FRAME)
    with begun(server, "PUT", url(name, "/data"), Content_Length=len(npy(FRAME))) as sock:
        sock.sendall(npy(FRAME))
        assert answer_on(sock).json()["version"] == 2
        yield sock


@pytest.mark.parametrize("pause", [0, 0.01, 0.2])
@pytest.mark.parametrize("cut", [2, 30, 200, -1])
def test_a_request_in_two_parts(sock, http, name, cut, pause):
    request = put(name, npy(FRAME + 1))
    for part in (request[:cut], request[cut:]):
        sock.sendall(part)
        time.sleep(pause)
    assert answer_on(sock).json()["version"] == 3
    assert_same(fetch(http, name), FRAME + 1)


def test_a_body_is_not_taken_for_a_request(sock, http, name):
    inner = put(name, npy(FRAME + 1))
    outer = put(name + "outer", npy(np.frombuffer(inner, np.uint8)))
    for part in (outer[: -len(inner)], inner):
        sock.sendall(part)
        time.sleep(0.1)
    assert answer_on(sock).status_code == 201
    assert fetch(http, name + "outer").tobytes() == inner
    assert_same(fetch(http, name), FRAME)


def test_pipelined_loads_keep_their_order(sock, http, name):
    sock.sendall(b"".join(put(name, npy(FRAME + step)) for step in (1, 2, 3)))
    wait_until(lambda: ok(http.get(url(name))).json()["version"] == 5)
    assert_same(fetch(http, name), FRAME + 3)


@pytest.mark.parametrize(
    "framing",
    [
        "Content-Length:{}",
        "Content-Length: {} ",
        "content-length: 0{}",
        "Transfer-Encoding: chunked",
    ],
)
def test_every_spelling_of_a_length_frames_the_same_body(sock, http, name, framing):
    body = npy(FRAME + 1)
    if "chunked" in framing:
        body = b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
    head = f"PUT {url(name, '/data')} HTTP/1.1\r\nHost: localhost\r\n{framing.format(len(body))}"
    for version, request in enumerate([f"{head}\r\n\r\n".encode() + body] * 2, 3):
        sock.sendall(request)
        assert answer_on(sock).json()["version"] == version
    assert_same(fetch(http, name), FRAME + 1)


def test_a_caller_that_stops_sending_still_gets_a_point(server, name):
    load(server.http, name, FRAME)
    with begun(server, "GET", url(name, "/at?index=0")) as sock:
        assert answer_on(sock).json()["value"] == FRAME[0]
        sock.sendall(f"GET {url(name, '/at?index=5')} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        sock.shutdown(socket.SHUT_WR)
        assert answer_on(sock).json()["value"] == FRAME[5]


def test_a_second_length_is_refused(sock, http, name):
    sock.sendall(put(name, npy(FRAME[:2]), "Content-Length: 0\r\n"))
    assert answer_on(sock).status_code == 400


def test_an_upload_that_is_broken_off_changes_nothing(sock, http, name):
    sock.sendall(put(name, npy(FRAME + 1))[:-1])
    sock.close()
    assert load(http, name, FRAME)["version"] == 3


def test_a_token_that_comes_to_only_read(start_server, tmp_path):
    (file := tmp_path / "tokens").write_text("sesame\n")
    http = start_server("--token-file", file).http
    http.headers["Authorization"] = "Bearer sesame"
    for _ in range(3):
        load(http, "t", FRAME[:9])
    file.write_text("sesame read\n")
    wait_until(lambda: not http.put(url("t", "/data"), content=npy(FRAME[:9])).is_success)
    refused(http.put(url("t", "/data"), content=npy(FRAME[:9])), "forbidden")


def test_small_requests_do_take_the_shortcut(start_server):
    """Its cost cannot be asserted, but that it starts no task can."""
    script = "import app.server.protocol as p, app.server.cli as cli\n"
    script += "start = p.BoundedProtocol._start_asgi_task\n"
    script += "def logged(*given): print('a task', flush=True); start(*given)\n"
    script += "p.BoundedProtocol._start_asgi_task = logged\ncli.main()"
    with mock.patch.object(Server, "program", (sys.executable, "-c", script)):
        server = start_server()
    http, counts = server.http, []
    for _ in range(3):
        load(http, "t", FRAME[:9])
        for tail in ("", "/data", "/at?index=1"):
            ok(http.get(url("t", tail)))
        ok(http.post(url("t", "/gather"), content=b"[1]"))
        ok(http.post(url("t", "/scatter"), content=b'{"index": [0], "values": [7]}'))
        counts.append(server.log.count("a task"))
    assert counts[1] == counts[2]

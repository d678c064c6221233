"""after_version and the event stream, whoever writes."""

import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import numpy as np
import pytest
from fastapi.testclient import TestClient

from app.main import Tensorside
from app.settings import Settings
from tensorside_client import Client
from tests.sharing.trailer import write_silently
from tests.support.api import load, ok, register, url
from tests.support.server import ROOT, clean_environment, wait_until

ONES = np.ones((2, 3), np.float32)


@pytest.fixture
def background():
    with ThreadPoolExecutor(4) as pool:
        yield pool.submit


@pytest.fixture
def waiting(http, background):
    """waiting(path) gives the future response to a request that is seen not to answer at once."""

    def start(path, http=http):
        future = background(http.get, path)
        assert not wait([future], 0.1).done, future.result().text
        return future

    return start


@contextmanager
def stream(http, prefix):
    """Gives an iterator of (event, data)."""

    def parsed(lines):
        for line in lines:
            if line.startswith("event: "):
                yield line[7:], json.loads(next(lines).removeprefix("data: "))

    with http.stream("GET", "/v1/events", params={"prefix": prefix}) as response:
        assert response.headers["content-type"] == "text/event-stream"
        yield parsed(response.iter_lines())


def event(kind, descriptor):
    return kind, {key: descriptor[key] for key in ("name", "id", "version")}


def open_request(stack, server, path):
    connection = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 60))
    connection.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    return connection


@pytest.mark.parametrize("tail", ["?", "/at?index=0,0&", "/data?", "/stats?", "/image?"])
def test_each_read_waits_for_a_later_version(http, name, waiting, tail):
    load(http, name, ONES)
    for _ in range(2):  # point reads take a shortcut from the second on
        assert http.get(url(name, f"{tail}after_version=0")).headers["tensor-version"] == "1"
        late = http.get(url(name, f"{tail}after_version=1&wait=0.01"))
        assert (late.status_code, late.content) == (304, b"")
    future = waiting(url(name, f"{tail}after_version=1"))
    load(http, name, ONES * 2)
    assert ok(future.result()).headers["tensor-version"] == "2"
    assert future.result().content == http.get(url(name, tail[:-1])).content
    assert http.get(url(name, f"{tail}after_version=7")).headers["tensor-version"] == "2"


@pytest.mark.parametrize("writer", ["another worker", "neighbour", "neighbour of 0.1.0"])
def test_every_writer_is_noticed(server, http, client, name, waiting, start_server, writer):
    tensor = load(http, name, ONES)
    other = start_server(data_dir=server.data_dir) if writer == "another worker" else None
    os.utime(tensor["path"], (0, 0))
    with stream(http, name) as events:
        assert [next(events), next(events)] == [event("written", tensor), ("ready", {})]
        future = waiting(url(name, "/at?index=0,0&after_version=1"))
        if other:
            load(other.http, name, ONES * 5)
        elif writer == "neighbour":
            with client[name].attach().writing() as array:
                array[...] = 5
        else:
            write_silently(tensor, 5)
        assert future.result().json() == {"value": 5, "version": 2}
        assert next(events) == event("written", tensor | {"version": 2})
    assert not http.get(url(name)).json()["modified"].startswith("1970")


def test_version_0_waits_for_a_name_and_for_its_first_contents(http, name, waiting):
    assert http.get(url(name, "?after_version=1")).status_code == 404
    future = waiting(url(name, "?after_version=0"))
    register(http, name, dtype="float32", shape=[2, 3])
    assert not wait([future], 0.1).done
    load(http, name, ONES)
    assert future.result().json()["version"] == 1


def test_a_replace_is_a_write_and_a_delete_is_not_found(http, name, waiting):
    first = load(http, name, ONES)
    free = waiting(url(name, "?after_version=1"))
    bound = waiting(url(name, f"?after_version=1&if_id={first['id']}"))
    load(http, name, np.arange(4), replace=True)
    assert (free.result().json()["shape"], bound.result().json()["code"]) == ([4], "conflict")
    assert http.get(url(name, f"?after_version=2&if_id={first['id']}")).status_code == 409
    future = waiting(url(name, "/data?after_version=2"))
    ok(http.delete(url(name)))
    assert future.result().json()["code"] == "not_found"


@pytest.mark.parametrize(
    "query", ["wait=1", "after_version=-1", "after_version=1&wait=301", "after_version=1&wait=nan"]
)
def test_a_bad_wait_is_refused(http, name, query):
    load(http, name, ONES)
    assert http.get(url(name, f"?{query}")).json()["code"] == "invalid_request"


def test_events_tell_what_is_there_and_then_what_happens(http, name):
    a, b, box = (f"{name}/{key}" for key in ("a", 'b "é"', "box"))
    first = load(http, a, ONES)
    register(http, b, dtype="float32", shape=[2, 3])
    with stream(http, f"{name}/") as events:
        assert [next(events), next(events)] == [event("written", first), ("ready", {})]
        load(http, name, ONES)  # outside the prefix
        second = load(http, b, ONES)
        assert next(events) == event("written", second)
        inner = register(http, box, parent=b, origin=[0, 0], shape=[1, 1])
        assert next(events) == event("written", inner)
        load(http, box, ONES[:1, :1])
        both = [event("written", each | {"version": 2}) for each in (second, inner)]
        assert [next(events), next(events)] == both
        ok(http.delete(url(box)))
        assert next(events) == event("deleted", inner | {"version": 2})
        replaced = load(http, a, np.arange(3), replace=True)
        assert next(events) == event("written", replaced)
        ok(http.delete(url(a)))
        assert next(events) == event("deleted", replaced)
        expiring = load(http, a, ONES, ttl=0.3)
        assert [next(events), next(events)] == [event(k, expiring) for k in ("written", "deleted")]
    assert http.head("/v1/events").status_code == 200


def test_a_reader_that_stalls_holds_up_nobody_and_gets_the_last(server, http, client, name):
    prefix = name.ljust(240, "_")
    run = {str(number): np.zeros(1) for number in range(100)}
    shared = [tensor.attach() for tensor in client.load_many(run, prefix=prefix).loaded]
    with stream(http, prefix) as stalled, stream(http, prefix + "99") as prompt:
        for version in range(2, 302):
            for tensor in shared:
                with tensor.writing():
                    pass
            assert any(data.get("version") == version for _, data in prompt)
        seen, count = {}, 0
        while len(seen) < 100 or set(seen.values()) != {301}:
            kind, data = next(stalled)
            if kind == "written":
                assert data["version"] > seen.get(data["name"], 0)
                seen[data["name"]], count = data["version"], count + 1
        assert count < 100 * 301


def test_waiters_take_no_thread_and_are_all_answered(start_server, tmp_path):
    server = start_server(data_dir=tmp_path / "data")
    load(server.http, "t", ONES)
    process = Path(f"/proc/{server.process.pid}")
    threads, files = (len(os.listdir(process / kind)) for kind in ("task", "fd"))
    with ExitStack() as stack:
        path = url("t", "/stats?after_version=1&wait=300")
        connections = [open_request(stack, server, path) for _ in range(800)]
        events = open_request(stack, server, "/v1/events")
        assert events.recv(12) == b"HTTP/1.1 200"
        for gone in [*connections[700:], events]:
            gone.close()
        wait_until(lambda: 'operation="events"' in server.http.get("/metrics").text)
        wait_until(lambda: 'operation="stats"' in server.http.get("/metrics").text)
        assert len(os.listdir(process / "task")) <= threads + 2
        assert len(os.listdir(process / "fd")) >= files + 700
        load(server.http, "t", ONES)
        assert {connection.recv(12) for connection in connections[:700]} == {b"HTTP/1.1 200"}
    assert "Traceback" not in server.log


@pytest.mark.parametrize("workers", [1, 2])
def test_stopping_ends_waits_and_streams_cleanly(start_server, waiting, workers):
    server = start_server("--workers", workers)
    with stream(server.http, "") as events:
        assert next(events) == ("ready", {})
        future = waiting(url("t", "?after_version=0"), server.http)
        server.process.terminate()
        assert list(events) == []
        assert future.result().json()["code"] == "busy"
    assert server.process.wait(15) == 0
    assert "graceful shutdown exceeded" not in server.log and "Traceback" not in server.log


def test_a_stream_does_not_keep_plain_uvicorn_from_stopping(shm_path):
    path = shm_path / "socket"
    command = [sys.executable, "-m", "uvicorn", "app.main:app", "--uds", path]
    env = clean_environment(TENSORSIDE_DATA_DIR=str(shm_path / "data"), TENSORSIDE_TOKEN="secret")
    with subprocess.Popen(command, cwd=ROOT, env=env) as process, ExitStack() as stack:
        stack.callback(process.kill)
        wait_until(path.exists)
        with Client(f"unix://{path}", token="secret").transport.stream("GET", "/v1/events") as body:
            lines = body.lines()
            assert next(lines) == b"event: ready"
            process.terminate()
            list(lines)
        assert process.wait(15) in (0, -signal.SIGTERM)


def test_a_revoked_token_learns_of_no_later_write(start_server, tmp_path, waiting):
    (tokens := tmp_path / "tokens").write_text("old\nnew\n")
    server = start_server("--token-file", tokens)
    server.http.headers["Authorization"] = "Bearer old"
    future = waiting(url("t", "?after_version=0"), server.http)
    with stream(server.http, "") as events:
        assert next(events) == ("ready", {})
        tokens.write_text("new\n")
        wait_until(lambda: server.http.get("/v1/tensors").status_code == 401)
        Client(server.url, token="new").load("t", ONES)
        assert future.result().status_code == 401
        with pytest.raises(httpx.TransportError):
            next(events)


def test_a_test_client_may_bring_a_new_loop_for_each_request(shm_path):
    app = Tensorside(Settings(data_dir=shm_path / "data"))
    http = TestClient(app)
    try:
        for version in (1, 2):
            assert load(http, "t", ONES)["version"] == version
            assert http.get(url("t", f"?after_version={version}&wait=0.01")).status_code == 304
    finally:
        app.close()

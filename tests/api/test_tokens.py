"""Tokens that only read, and the token file."""

import json

import numpy as np
import pytest

from app.access.tokens import Tokens
from app.routes import ROUTERS
from app.settings import Settings
from tests.api.wire import client_of
from tests.support.api import load, npy, ok, refused, url
from tests.support.server import wait_until

ROUTES = {route.name: route for router in ROUTERS for route in router.routes}
# Whoever adds a route says here which it is.
WRITING = {
    *("register", "delete", "delete_prefix", "load", "write_buffer", "write_at"),
    *("load_archive", "scatter"),
}
READING = {
    *("describe", "list_tensors", "read", "read_buffer", "at", "at_many", "gather", "reduce"),
    *("run_stats", "compare_runs"),
    *("stats", "compare", "image", "colormaps", "health", "ready", "status", "metrics"),
    *("read_archive", "events", "run_stats", "compare_runs"),
}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture(scope="module")
def guarded(start_shared_server, tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    return start_shared_server("--read-token", "looks", "--source", source, token="writes")


@pytest.fixture
def reader(guarded):
    with client_of(guarded.url, bearer("looks")) as http:
        yield http


def test_every_route_is_classed_as_reading_or_writing():
    assert not ROUTES.keys() - READING - WRITING
    assert {
        name for name, route in ROUTES.items() if not route.only_reads
    } == WRITING & ROUTES.keys()


@pytest.mark.parametrize("operation", ROUTES)
def test_a_read_token_opens_just_what_reads(guarded, reader, name, operation):
    route, before = ROUTES[operation], load(guarded.http, name, np.ones((2, 2)))
    target = route.path.format(name=name) + "?prefix=t" * (operation == "delete_prefix")
    with reader.stream(*route.methods, target, content=b"") as reply:
        assert reply.status_code != 401
        assert (reply.status_code == 403) == (operation in WRITING)
    assert ok(reader.get(url(name))).json() == before


def test_a_read_token_names_no_source(guarded, reader, name):
    load(guarded.http, name, np.ones(2))
    assert ok(reader.post(url(name, "/compare"), content=npy(np.ones(2)))).json()["close"]
    for query in ("source=a.npy", "s%6Furce="):
        assert "only reads" in refused(reader.post(url(name, f"/compare?{query}")), "forbidden")
    refused(reader.post(url(f"{name}/compare")), "forbidden")


def test_the_status_says_what_a_token_may_do(guarded, reader):
    assert ok(reader.get("/v1/status")).json()["access"] == "read"
    assert ok(guarded.http.get("/v1/status")).json()["access"] == "write"


def test_given_alone_a_read_token_makes_serve_make_the_other(start_server, name):
    server = start_server("--read-token", "looks")
    refused(server.http.get("/v1/tensors"), "unauthorized")
    made = (server.data_dir / "token").read_text().strip()
    ok(server.http.put(url(name, "/data"), content=npy([1]), headers=bearer(made)))
    refused(server.http.delete(url(name), headers=bearer("looks")), "forbidden")


def test_the_file_rotates_and_never_opens_the_service(start_server, tmp_path, name):
    file = tmp_path / "tokens"
    file.write_text("old\n")
    server = start_server("--token-file", file)
    ok(server.http.put(url(name, "/data"), content=npy(1), headers=bearer("old")))

    def status(token):
        return server.http.get(url(name, "/at"), headers=token and bearer(token)).status_code

    assert [status("old"), status("old"), status("new")] == [200, 200, 401]
    file.write_text("new read\n")
    wait_until(lambda: status("old") == 401)  # on a connection that takes the shortcut
    assert status("new") == 200
    refused(server.http.delete(url(name), headers=bearer("new")), "forbidden")
    file.write_text("")
    wait_until(lambda: status("new") == 401)
    assert status(None) == 401
    file.unlink()
    server.stop()
    server.start()
    assert [status(None), status("new")] == [401, 401]
    assert "admits nobody" in server.log


def test_a_line_in_doubt_opens_nothing(tmp_path):
    lines = ["\ufeffa", "b read", "", "  c\tread ", "d readonly", " read", "#e", "f", "f read", "é"]
    (tmp_path / "tokens").write_text("\r\n".join(lines))
    tokens = Tokens(Settings(token_file=tmp_path / "tokens"))
    offered = ["a", "b", "c", "d", "read", "#e", "e", "f", "", "é", "b read"]
    found = {token: tokens.permission(token.encode()) for token in offered}
    opened = {token: right for token, right in found.items() if right}
    assert opened == {"a": "write", "b": "read", "c": "read", "f": "read"}


def test_the_json_log_has_times_and_durations_and_no_token(start_server, name):
    options = "--log-format", "json", "--access-log", "--read-token", "looks"
    server = start_server(*options, token="writes", env={"TENSORSIDE_TOKNE": "x"})
    load(server.http, name, np.ones(4))
    server.http.get("/v1/tensors?prefix=looks")
    server.http.get("/v1/tensors?prefix=%22%0A")
    wait_until(lambda: "%0A" in server.log)
    lines = [json.loads(line) for line in server.log.splitlines()]
    assert all(line["time"].endswith("+00:00") for line in lines)
    (loaded,) = [line for line in lines if line.get("operation") == "load"]
    assert (loaded["status"], loaded["method"], loaded["received_bytes"]) == (201, "PUT", 160)
    assert loaded["duration_seconds"] > 0
    assert "looks" not in server.log
    assert "did you mean TENSORSIDE_TOKEN?" in server.log

"""Who is let in, with a token and without, under `tensorside serve` and under plain uvicorn."""

import os
import pwd
import re
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx
import numpy as np
import pytest

from app.access.peer import peer_uid
from app.routes import ROUTERS
from tests.api.wire import client_of
from tests.support.api import load, ok, refused, url
from tests.support.server import ROOT, clean_environment, wait_until

NOBODY = pwd.getpwnam("nobody")
TOKEN = "s3cret/+token"
OPEN = ["/healthz", "/readyz", "/docs", "/openapi.json"]
GUARDED = [
    (*route.methods, route.path.format(name="a") + "?index=0" * route.path.endswith("/at"))
    for router in ROUTERS
    for route in router.routes
    if route.path not in OPEN
] + [("GET", "/v1/nothing"), ("OPTIONS", "/v1/tensors"), ("GET", "/%761/tensors")]

NOT_LOCAL = [
    {"Host": "tensors.example"},
    {"Host": "localhost.example"},
    {"Host": "127.0.0.1.example:8000"},
    {"Origin": "http://tensors.example"},
    {"Origin": "http://127.0.0.1:1"},
    {"Origin": "null"},
    {"Sec-Fetch-Site": "cross-site"},
    {"Forwarded": "for=127.0.0.1"},
    {"X-Forwarded-For": "127.0.0.1"},
    {"X-Forwarded-Host": "localhost"},
    {"X-Real-IP": "127.0.0.1"},
    {"CF-Connecting-IP": "127.0.0.1"},
    {"Via": "1.1 proxy"},
]


@contextmanager
def plain_uvicorn(folder, *options, app="app.main:app", **settings):
    """Gives its URL, or its socket's path."""
    command = [sys.executable, "-m", "uvicorn", app, "--port", "0", *options]
    env = clean_environment(TENSORSIDE_DATA_DIR=str(folder / "data"), **settings)
    with open(log := folder / "log", "w") as out:
        process = subprocess.Popen(command, cwd=ROOT, env=env, stdout=out, stderr=out)
    try:
        yield wait_until(lambda: re.search(r"running on .*?(\S+) \(", log.read_text()), 60)[1]
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module", params=["serve", "uvicorn"])
def without_token(request, server, tmp_path_factory):
    if request.param == "serve":
        yield server.url
        return
    with plain_uvicorn(tmp_path_factory.mktemp("open")) as address:
        yield address


@pytest.fixture(scope="module")
def logging_server(start_shared_server):
    return start_shared_server("--access-log", token=TOKEN)


@pytest.fixture(scope="module", params=["serve", "uvicorn"])
def with_token(request, logging_server, tmp_path_factory):
    if request.param == "serve":
        yield logging_server.url
        return
    with plain_uvicorn(tmp_path_factory.mktemp("guarded"), TENSORSIDE_TOKEN=TOKEN) as address:
        yield address


def check_only_the_open_paths_answer(http, code):
    for method, target in GUARDED:
        assert "token" in refused(http.request(method, target), code), (method, target)
    for path in OPEN:
        ok(http.get(path))


def check_the_main_job(http, name):
    large = np.arange(1 << 20)
    load(http, name, large)
    assert ok(http.get(url(name, "/at?index=7"))).json()["value"] == 7
    assert ok(http.get(url(name, "/buffer"))).content == large.tobytes()
    ok(http.get("/metrics"))
    ok(http.delete(url(name)))


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:8000", "127.0.0.1:1", "[::1]:8000"])
def test_a_local_program_or_our_own_page_needs_no_token(without_token, name, host):
    with client_of(without_token, {"Host": host, "Origin": f"http://{host}"}) as http:
        check_the_main_job(http, name)


@pytest.mark.parametrize("headers", NOT_LOCAL, ids=str)
def test_without_a_token_what_may_come_from_elsewhere_is_forbidden(without_token, headers):
    with client_of(without_token, headers) as http:
        check_only_the_open_paths_answer(http, "forbidden")


def test_without_a_token_another_address_is_forbidden(without_token):
    with client_of(without_token, local_address="127.0.0.2") as http:
        check_only_the_open_paths_answer(http, "forbidden")


@pytest.mark.parametrize(
    "given", [None, "Bearer", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", f"Basic {TOKEN}", TOKEN]
)
def test_with_a_token_even_local_programs_need_it(with_token, given):
    with client_of(with_token, given and {"Authorization": given}) as http:
        check_only_the_open_paths_answer(http, "unauthorized")
        reply = http.get("/v1/tensors")
    assert reply.headers["www-authenticate"] == "Bearer"
    assert "tensorside token" in reply.json()["detail"]


def test_the_token_lets_anyone_in(with_token, name):
    headers = {key: value for each in NOT_LOCAL for key, value in each.items()}
    headers["Authorization"] = f"bearer {TOKEN}"
    with client_of(with_token, headers, local_address="127.0.0.2") as http:
        check_the_main_job(http, name)


def test_each_point_read_on_a_connection_is_checked_anew(server, start_server, name):
    """Later requests on a connection take a shorter way than the first."""
    for running, code, changes in [
        (server, "forbidden", NOT_LOCAL),
        (start_server(token=TOKEN), "unauthorized", [{"Authorization": "Bearer wrong"}]),
    ]:
        load(running.http, name, np.array(1))
        for headers in changes:
            ok(running.http.get(url(name, "/at")))
            refused(running.http.get(url(name, "/at"), headers=headers), code)
    with client_of(server.url, local_address="127.0.0.2") as http:
        ok(http.get("/healthz"))
        refused(http.get(url(name, "/at")), "forbidden")


as_root = pytest.mark.skipif(os.geteuid() != 0, reason="calling as another user needs root")


def status_as(uid, address, *options):
    command = ["curl", "-s", "--noproxy", "*", "-w", "\n%{http_code}", *options, address]
    output = subprocess.run(command, user=uid, group=uid, capture_output=True, text=True).stdout
    body, _, status = output.rpartition("\n")
    return int(status), body


@as_root
def test_without_a_token_another_user_of_the_host_is_forbidden(without_token, name):
    with client_of(without_token) as http:
        load(http, name, np.array(1))
        for options in ([], ["-X", "DELETE"]):
            status, body = status_as(NOBODY.pw_uid, without_token + url(name), *options)
            assert (status, "--token" in body, f"uid {NOBODY.pw_uid}" in body) == (403, True, True)
        assert status_as(0, without_token + url(name))[0] == 200


@as_root
@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_members_of_the_share_group_are_admitted(tmp_path, host):
    try:
        socket.create_server((host, 0), family=socket.getaddrinfo(host, 0)[0][0]).close()
    except OSError:
        pytest.skip(f"this host has no {host}")
    settings = {"TENSORSIDE_SHARE_GROUP": str(NOBODY.pw_gid)}
    with plain_uvicorn(tmp_path, "--host", host, **settings) as address:
        assert status_as(NOBODY.pw_uid, f"{address}/v1/tensors")[0] == 200
        assert status_as(1, f"{address}/v1/tensors")[0] == 403
        assert status_as(54321, f"{address}/v1/tensors")[0] == 403


def test_a_caller_who_has_closed_is_not_identified():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        caller = socket.create_connection(listener.getsockname())
        ends = caller.getsockname(), caller.getpeername()
        with listener.accept()[0]:
            assert peer_uid(*ends) == os.geteuid()
            caller.close()
            assert peer_uid(*ends) is None
        # The kernel would otherwise answer for whoever listens on the caller's port.
        assert peer_uid(listener.getsockname(), ("127.0.0.1", 1)) is None


def test_plain_uvicorn_says_that_it_would_lose_a_body(tmp_path, name):
    offer = {"Connection": "Upgrade", "Upgrade": "h2c"}
    with plain_uvicorn(tmp_path) as address, client_of(address, offer) as http:
        reply = http.put(url(name), content=b"{}")
        assert "--http1.1" in refused(reply, "invalid_request")
        assert reply.headers["connection"] == "close"


def test_plain_uvicorn_answers_its_unix_socket(tmp_path, name):
    with plain_uvicorn(tmp_path, "--uds", tmp_path / "s") as path:
        with client_of("http://any-name", uds=path) as http:
            check_the_main_job(http, name)
        with client_of("http://any-name", {"Via": "1.1 proxy"}, uds=path) as http:
            check_only_the_open_paths_answer(http, "forbidden")


def test_a_socket_that_any_user_can_open_needs_a_token(tmp_path, shm_path):
    shm_path.chmod(0o755)
    with (
        plain_uvicorn(tmp_path, "--uds", shm_path / "s") as path,
        client_of("http://any-name", uds=path) as http,
    ):
        check_only_the_open_paths_answer(http, "forbidden")


def test_the_token_is_never_logged(logging_server):
    load(logging_server.http, "last", np.array(1))
    for target in (
        f"/docs?token={TOKEN}",
        httpx.URL("/v1/tensors", params={"access_token": TOKEN}),
        url(TOKEN),
        url("last", "/at"),
    ):
        logging_server.http.get(target)
    wait_until(lambda: "GET /v1/tensors/last/at" in logging_server.log)
    assert "s3cret" not in logging_server.log

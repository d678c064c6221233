"""source= and --preload, from moto's S3 server on loopback.

Every client is given test credentials and the endpoint, so that none looks for them elsewhere.
"""

import threading
import time

import boto3
import numpy as np
import pytest
from botocore.config import Config
from moto.server import create_backend_app
from werkzeug.serving import make_server

from tests.support.api import assert_same, counting, fetch, npy, npz, ok, refused, url
from tests.support.archives import sharded
from tests.support.server import wait_until
from tests.support.sources import after_a_pass, source_status, versions, wait_until_ready

ARRAY, LARGE = counting((2, 3)), counting((3 << 20,), "int16")
ODD_KEY = "odd/a b+c%2F#ü?.npy"
OBJECTS = {
    "secret.npy": npy(ARRAY),
    "models-old/a.npy": npy(ARRAY),
    "models/large.npy": npy(LARGE),
    "models/one.npz": npz(w=ARRAY),
    "models/dumps/": b"",
    "models/dumps/a.npy": npy(ARRAY),
    "models/dumps/deep/b.npy": npy(ARRAY + 1),
    "models/dumps/.cache/c.npy": npy(ARRAY),
    f"models/{ODD_KEY}": npy(ARRAY),
}


class Bucket:
    """`on_body(pieces)` stands between moto and the network."""

    def __init__(self):
        self._moto, self.on_body, self.denying = create_backend_app("s3"), iter, False
        self.is_down, self.fetched = False, []
        self.server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        endpoint = f"http://127.0.0.1:{self.server.port}"
        self.env = {
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": endpoint,
            "NO_PROXY": "*",
        }
        self.client = boto3.Session("test", "test", region_name="us-east-1").client(
            "s3", endpoint_url=endpoint, config=Config(proxies={}, defaults_mode="legacy")
        )

    def put(self, key, body):
        self.client.put_object(Bucket="tensors", Key=key, Body=body)

    def _answer(self, environ, start_response):
        if self.denying:
            start_response("403 Forbidden", [])
            return []
        if self.is_down:
            start_response("503 Slow Down", [])
            return []
        if environ["REQUEST_METHOD"] == "GET" and "list-type" not in environ["QUERY_STRING"]:
            self.fetched.append(environ["PATH_INFO"].removeprefix("/tensors/"))
        body = b"".join(self._moto(environ, start_response))
        pieces = [body[start : start + (1 << 20)] for start in range(0, len(body), 1 << 20)]
        return self.on_body(pieces) if len(pieces) > 1 else pieces


@pytest.fixture(scope="module")
def bucket():
    bucket = Bucket()
    threading.Thread(target=bucket.server.serve_forever, daemon=True).start()
    bucket.client.create_bucket(Bucket="tensors")
    for key, body in OBJECTS.items():
        bucket.put(key, body)
    yield bucket
    bucket.server.shutdown()


@pytest.fixture(scope="module")
def sourced(start_shared_server, bucket):
    # AWS_TIMEOUT shortens obstore's limit of 30 s on a whole body, which the service must lift.
    env = bucket.env | {"AWS_TIMEOUT": "500ms"}
    return start_shared_server("--source", "s3://tensors/models/", env=env).http


def put(http, name, path):
    return http.put(url(name, "/data"), params={"source": path})


@pytest.mark.parametrize(("path", "array"), [("large.npy", LARGE), (ODD_KEY, ARRAY)])
def test_a_file(sourced, name, path, array):
    ok(put(sourced, name, path))
    assert_same(fetch(sourced, name), array)


@pytest.mark.parametrize(
    ("path", "members"),
    [
        ("one.npz", {"w": ARRAY}),
        ("dumps", {"a": ARRAY, "deep/b": ARRAY + 1}),
        ("odd", {ODD_KEY[4:-4]: ARRAY}),
    ],
)
def test_an_archive_or_a_folder(sourced, name, path, members):
    answer = ok(sourced.post(f"/v1/load?source={path}&prefix={name}")).json()
    assert (len(answer["loaded"]), answer["skipped"]) == (len(members), [])
    for member, array in members.items():
        assert_same(fetch(sourced, name + member), array)


@pytest.mark.parametrize(
    ("path", "code"),
    [
        ("../secret.npy", "forbidden"),
        ("/secret.npy", "forbidden"),
        ("%2E%2E/secret.npy", "not_found"),
        ("..\\secret.npy", "not_found"),
        ("s3://tensors/secret.npy", "not_found"),
        ("-old/a.npy", "not_found"),
        ("absent.npy", "not_found"),
    ],
)
def test_nothing_outside_the_prefix_is_reached(sourced, name, path, code):
    refused(put(sourced, name, path), code)
    refused(sourced.post("/v1/load", params={"source": path}), code)


def test_a_slow_body_is_waited_for(sourced, bucket, name, monkeypatch):
    requests = []

    def slowly(pieces):
        requests.append(pieces)
        for piece in pieces:
            time.sleep(0.2)
            yield piece

    monkeypatch.setattr(bucket, "on_body", slowly)
    ok(put(sourced, name, "large.npy"))
    assert_same(fetch(sourced, name), LARGE)
    assert len(requests) == 1


@pytest.mark.parametrize("replaced", [False, True])
def test_a_broken_body_is_resumed_but_never_mixed(sourced, bucket, name, monkeypatch, replaced):
    def broken_once(pieces):
        bucket.on_body = iter
        yield from pieces[:2]
        if replaced:
            bucket.put("models/large.npy", npy(-LARGE))

    monkeypatch.setattr(bucket, "on_body", broken_once)
    reply = put(sourced, name, "large.npy")
    bucket.put("models/large.npy", npy(LARGE))
    if replaced:
        refused(reply, "busy")
        refused(sourced.get(url(name)), "not_found")
    else:
        assert_same(fetch(sourced, name), LARGE)


def test_refused_credentials(sourced, bucket, name, monkeypatch):
    monkeypatch.setattr(bucket, "denying", True)
    assert "credentials" in refused(put(sourced, name, "large.npy"), "forbidden")
    assert "credentials" in refused(sourced.post("/v1/load?source=dumps"), "forbidden")


def test_readyz_says_not_yet_during_the_preload(start_server, bucket, monkeypatch):
    asked, release = threading.Event(), threading.Event()

    def held(pieces):
        asked.set()
        release.wait(20)
        yield from pieces

    monkeypatch.setattr(bucket, "on_body", held)
    http = start_server("--source", "s3://tensors/models", "--preload", env=bucket.env).http
    assert asked.wait(20)
    refused(http.get("/readyz"), "busy")
    release.set()
    wait_until(lambda: http.get("/readyz").is_success)
    names = [tensor["name"] for tensor in http.get("/v1/tensors").json()["tensors"]]
    assert names == ["dumps/a", "dumps/deep/b", "large", ODD_KEY[:-4], "one/w"]
    assert np.array_equal(fetch(http, "large"), LARGE)


@pytest.mark.parametrize("replaced", [False, True])
def test_a_body_is_resumed_however_late_it_breaks(start_server, bucket, monkeypatch, replaced):
    def breaking(pieces):
        yield from pieces[:2]
        time.sleep(0.4)  # by now, obstore no longer retries the request
        if replaced:
            bucket.put("late/large.npy", npy(-LARGE))

    bucket.put("late/large.npy", npy(LARGE))
    options = "--source", "s3://tensors/late", "--max-stall-seconds", 0.3
    http = start_server(*options, env=bucket.env).http
    monkeypatch.setattr(bucket, "on_body", breaking)
    if replaced:
        assert "changed" in refused(put(http, "a", "large.npy"), "busy")
    else:
        ok(put(http, "a", "large.npy"))
        assert_same(fetch(http, "a"), LARGE)


def test_an_outage_of_some_seconds_is_waited_out(sourced, bucket, name, monkeypatch):
    monkeypatch.setattr(bucket, "is_down", True)
    threading.Timer(1.5, setattr, [bucket, "is_down", False]).start()
    ok(put(sourced, name, "large.npy"))


def test_a_missing_bucket_is_not_worth_retrying(start_server, bucket):
    http = start_server("--source", "s3://absent/models", "--preload", env=bucket.env).http
    assert "bucket" in refused(put(http, "a", "a.npy"), "not_found")
    assert "bucket" in refused(http.post("/v1/load?source=dumps"), "not_found")
    assert wait_until(lambda: source_status(http)["error"])["code"] == "not_found"


@pytest.mark.parametrize("bad", ["/x.npy", "run//x.npy", "run/./x.npy", "run/deep//x.npy"])
def test_a_key_that_cannot_be_read_is_named_and_hides_no_other(start_server, bucket, name, bad):
    good = ["a", "run/b", "run/deep/c", "z/d"]
    for key in (*(f"{each}.npy" for each in good), bad):
        bucket.put(f"{name}/{key}", npy(ARRAY))
    server = start_server("--source", f"s3://tensors/{name}", "--follow", 0.05, env=bucket.env)
    http = wait_until_ready(server).http
    assert list(versions(http)) == good
    (failed,) = source_status(http)["failed"]
    assert f"{name}/{bad}" in failed["detail"]
    assert f"{name}/{bad}" in refused(http.post("/v1/load?source=."), "invalid_request")


def test_an_unchanged_object_is_not_fetched_again(start_server, bucket, name):
    files = {"a.npy": npy(ARRAY), "m.npz": npz(w=ARRAY), "bad.npz": b"x", "words.npy": npy(["x"])}
    files |= sharded({"b": ARRAY}, {"c": ARRAY})
    for file, content in files.items():
        bucket.put(f"{name}/{file}", content)
    options = "--source", f"s3://tensors/{name}", "--follow", 0.05, "--workers", 2
    for expected in (files, ["bad.npz", "words.npy"]):  # a restart tries those once more
        bucket.fetched.clear()
        server = wait_until_ready(start_server(*options, env=bucket.env))
        after_a_pass(server.http)
        fetched = [key.removeprefix(f"{name}/") for key in bucket.fetched if key.startswith(name)]
        assert sorted(fetched) == sorted(expected)
        assert versions(server.http) == dict.fromkeys(["a", "b", "c", "m/w"], 1)
        server.kill()


def test_many_small_objects_keep_their_names(sourced, bucket, name):
    for number in range(40):
        bucket.put(f"models/{name}/{number}.npy", npy(LARGE if number == 20 else [number]))
    ok(sourced.post(f"/v1/load?source={name}&prefix={name}/"))
    for number in range(40):
        assert_same(fetch(sourced, f"{name}/{number}"), LARGE if number == 20 else [number])

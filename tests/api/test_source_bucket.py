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
from tests.support.server import wait_until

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

"""The ways a body may come, and the usual mistakes."""

import gzip
import pickle
import time

import numpy as np
import pytest
import safetensors.numpy

from tests.api.wire import answer_on, begun, chunked, curl
from tests.support.api import assert_same, counting, fetch, load, npy, npz, ok, refused, url

SMALL, LARGE = counting((2, 3), "int16"), counting((700, 1000))
SIZES = pytest.mark.parametrize("array", [SMALL, LARGE], ids=["small", "large"])
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


def form(body):
    head = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="a.npy"\r\n\r\n'
    return head + body + b"\r\n--edge--\r\n"


@SIZES
@pytest.mark.parametrize(
    "options",
    [
        "-T {}",
        "-T {} -H Transfer-Encoding:chunked",
        "-X PUT --data-binary @{}",
        "-X PUT --data-binary @{} -H Content-Type:application/json",
        "-X PUT -F anything=@{}",
        "-X PUT -F file=@{} -H Transfer-Encoding:chunked",
    ],
)
def test_curl_sends_a_file(server, name, tmp_path, array, options):
    np.save(path := tmp_path / "a.npy", array)
    assert curl(server, url(name, "/data"), *options.format(path).split()).status_code == 201
    assert_same(fetch(server.http, name), array)


@pytest.mark.parametrize("kind", ["application/x-npy", "multipart/form-data; boundary=edge"])
def test_a_body_may_be_split_at_any_byte(server, name, kind):
    wrap = form if "multipart" in kind else bytes
    for at in range(len(wrap(npy(SMALL)))):
        body = wrap(npy(array := SMALL + at))
        with begun(
            server, "PUT", url(name, "/data"), content_length=len(body), content_type=kind
        ) as sock:
            sock.sendall(body[:at])
            time.sleep(0.001)
            sock.sendall(body[at:])
            assert answer_on(sock).json()["version"] == at + 1
        assert_same(fetch(server.http, name), array)


def test_a_file_may_come_byte_by_byte_and_hold_most_of_a_boundary(http, name):
    array = np.frombuffer(b"\r\n--edg\r\n-\r\n--edgx\r", np.uint8)
    headers = {"content-type": "multipart/form-data; boundary=edge"}
    ok(http.put(url(name, "/data"), content=chunked(form(npy(array)), 1), headers=headers))
    assert_same(fetch(http, name), array)


def test_one_connection_serves_one_large_load_after_another(server, name):
    body = npy(LARGE)
    with begun(server, "PUT", url(name, "/data"), content_length=len(body)) as sock:
        sock.sendall(body)
        assert answer_on(sock).status_code == 201
        head = f"PUT {url(name, '/data')} HTTP/1.1\r\nHost: localhost\r\n"
        sock.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + npy(-LARGE))
        assert answer_on(sock).json()["version"] == 2
    assert_same(fetch(server.http, name), -LARGE)


@SIZES
@pytest.mark.parametrize("surplus", [-3, 5])
@pytest.mark.parametrize("how", ["sized", "chunked", "form"])
def test_a_wrong_length_gives_both_byte_counts(http, name, array, surplus, how):
    load(http, name, -array)
    body = (npy(array) + bytes(8))[: len(npy(array)) + surplus]
    sent = {"sized": {"content": body}, "chunked": {"content": chunked(body, 1 << 16)}}
    reply = http.put(url(name, "/data"), **sent.get(how, {"files": {"file": body}}))
    words = refused(reply, "bad_file").split()
    assert {str(array.nbytes), str(array.nbytes + surplus)} <= set(words)
    assert_same(fetch(http, name), -array)


def test_a_form_holds_one_whole_file(http, name):
    target, file = url(name, "/data"), npy(SMALL)
    reply = http.put(target, files={"file": file}, data={"layout": "HW"})
    assert "in the URL" in refused(reply, "invalid_request")
    refused(http.put(target, files={"a": file, "b": file}), "invalid_request")
    headers = {"content-type": "multipart/form-data; boundary=edge"}
    refused(http.put(target, content=form(file)[:-12], headers=headers), "bad_file")
    refused(http.put(target, content=file, headers=headers), "bad_file")
    refused(http.get(url(name)), "not_found")


@pytest.mark.parametrize(
    ("words", "body"),
    [
        ("empty", b""),
        ("Git LFS", LFS_POINTER),
        ("/v1/load", npz(a=SMALL)),
        (".safetensors", safetensors.numpy.save({"a": SMALL})),
        ("pickle", pickle.dumps(SMALL)),
        ("PyTorch", npz(**{"archive/data.pkl": SMALL})),
        ("PyTorch", pickle.dumps(0x1950A86A20F9469CFC6C, 2)),
        ("gzip", gzip.compress(npy(SMALL))),
        ("as text", npy(SMALL).decode("latin1").encode()),
        ("file's name", b"conv1.npy"),
        ("JSON", b"[[1, 2], [3, 4]]"),
        ("format=raw", SMALL.tobytes()),
        ("cut short", npy(SMALL)[:40]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_slip_is_named(http, name, words, body):
    assert words in refused(http.put(url(name, "/data"), content=body), "bad_file")


def test_a_file_mangled_by_curl_d_is_named(server, name, tmp_path):
    np.save(path := tmp_path / "a.npy", SMALL)
    reply = curl(server, url(name, "/data"), "-X", "PUT", "-d", f"@{path}")
    assert "curl -d" in refused(reply, "bad_file")


@pytest.mark.parametrize("array", [SMALL, np.zeros(9 << 20, "u1")], ids=["small", "large"])
def test_a_file_sent_to_the_registration_is_pointed_to_data(http, name, array):
    assert "/data" in refused(http.put(url(name), content=npy(array)), "invalid_request")


def test_json_by_curl_d_just_works(server, name):
    def send(method, tail, text):
        return curl(server, url(name, tail), "-X", method, "-d", text).json()

    assert send("PUT", "", '{"dtype": "int8", "shape": [2], "fill": 1}')["version"] == 1
    assert send("PUT", "/at?index=1", '{"value": -5}') == {"value": -5, "version": 2}
    assert send("POST", "/at", '{"index": [[1], [0]]}') == {"values": [-5, 1], "version": 2}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_may_be_saved_by_windows(http, name, encoding):
    body = '{\r\n"dtype": "int8",\r\n"shape": [2]\r\n}\r\n'.encode(encoding)
    assert ok(http.put(url(name), content=body)).json()["shape"] == [2]


@pytest.mark.parametrize(
    ("words", "body"),
    [
        ("empty", b""),
        ("not JSON", b"{'dtype': 'int8', 'shape': [2]}"),
        ("not JSON", b"dtype=int8&shape=2"),
        ("not JSON", b"\xff\xfe\xfd"),
        ("not JSON", b"[" * 100_000),
        ("not JSON", b'{"dtype": "int8", "shape": [%b]}' % (b"9" * 5000)),
        ("object", b"[2]"),
        ("twice", b'{"dtype": "int8", "shape": [2], "shape": [3]}'),
        ("ud800", rb'{"dtype": "int8", "shape": [2], "\ud800": 1}'),
        ("ud800", rb'{"parent": "\ud800", "shape": [2]}'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_json(http, name, words, body):
    assert words in refused(http.put(url(name), content=body), "invalid_request")

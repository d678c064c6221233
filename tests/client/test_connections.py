"""Tokens, sockets, and answers that are cut, chunked or someone else's."""

import json
import multiprocessing
import pickle
import shutil
import socket
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tensorside_client import Client, Tensor, errors
from tests.support.api import assert_same, counting

ARRAY_HEAD = (
    b"HTTP/1.1 200 OK\r\nContent-Type: application/octet-stream\r\n"
    b"Tensor-Dtype: uint8\r\nTensor-Shape: 2,3\r\n"
)
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n4;x=y\r\nabcd\r\n2\r\nef\r\n0\r\n\r\n"
SIZED = b"Content-Length: 6\r\n\r\nabcdef"


def handle(url, **options):
    return Tensor(Client(url, **options), {"name": "t"})


def test_a_token_and_the_unix_socket(start_server, tmp_path):
    server = start_server("--uds", tmp_path / "s", token="sesame")
    array = counting((1000, 1000))
    for url in (server.url + "/", f"unix://{tmp_path}/s", f"unix:{tmp_path}/s"):
        client = Client(url, token="sesame\n")
        assert_same(client.load("t", array).read(), array)
        assert "sesame" not in repr(client)
        with pytest.raises(errors.Unauthorized):
            Client(url, token="wrong").load("t", array)


@pytest.mark.parametrize(
    "url",
    [
        "localhost:8000",
        "ftp://a",
        "http://",
        "unix://a",
        "http://u:p@a",
        "http://a\r\nb",
        "http://a:b",
    ],
)
def test_a_bad_url_is_refused_at_once(url):
    with pytest.raises(ValueError, match=r"URL|Port"):
        Client(url)


def test_a_token_cannot_add_a_header(server):
    with pytest.raises(ValueError, match="token"):
        Client(server.url, token="a\r\nHost: b")


def test_errors_carry_the_services_code_and_detail(client, name):
    tensor = client.load(name, counting((1, 2, 3, 4)), layout="NHWC")
    with pytest.raises(IndexError) as caught:
        tensor.at(h=0, w=0, c=4)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (type(error), error.code, error.status) == (errors.OutOfBounds, "out_of_bounds", 422)
    assert str(error) == error.detail == f"c=4 is outside {name}, whose c runs from 0 to 3"
    with pytest.raises(KeyError):
        client[name + "?"]


def test_an_early_refusal_ends_the_upload(client, name):
    client.load(name, counting((3,)))
    reports = []
    with pytest.raises(errors.ShapeMismatch):
        huge = np.broadcast_to(np.float32(1), 1 << 31)
        client.load(name, huge, progress=lambda done, total: reports.append(done / total))
    assert reports[-1] < 1
    assert client[name].version == 1


def test_no_service(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for url in (f"http://127.0.0.1:{unused.getsockname()[1]}", f"unix:{tmp_path}/none"):
            with pytest.raises(errors.Unreachable, match="tensorside serve"):
                Client(url).tensors()


def test_a_client_outlives_a_restart(start_server, tmp_path):
    server = start_server("--uds", tmp_path / "s")
    tensor = Client(f"unix:{tmp_path}/s").load("t", counting((3,)))
    server.stop()
    server.start()
    tensor[0] = 5
    assert (tensor.read().tolist(), tensor.version) == ([5, 2, 3], 2)


def read_each(tensor):
    return [tensor.at(index=i) for i in range(len(tensor))]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_processes_share_a_client(client, name):
    tensors = [client.load(f"{name}{k}", np.arange(200) + 1000 * k) for k in range(4)]
    expected = [tensor.read().tolist() for tensor in tensors]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read_each, tensors)) == expected
    assert read_each(pickle.loads(pickle.dumps(tensors[0]))) == expected[0]
    child = multiprocessing.get_context("fork").Process(
        target=lambda: exit(read_each(tensors[1]) != expected[1])
    )
    child.start()
    assert read_each(tensors[2]) == expected[2]
    child.join()
    assert child.exitcode == 0


def test_a_download_that_the_service_cuts_raises_and_leaves_the_old_file(start_server, tmp_path):
    client = Client(start_server("--max-download-lock-seconds", 0.01).url)
    tensor = client.load("t", np.zeros(1 << 26, np.uint8))
    (path := tmp_path / "t.npy").write_text("old")

    def rewrite(done, total):
        tensor[0] = 1

    for download in (tensor.read, lambda **options: tensor.save(path, **options)):
        with pytest.raises(errors.CutShort, match="ended after"):
            download(progress=rewrite)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("t.npy", "old")]


def test_saving_keeps_a_link_and_a_mode(client, name, tmp_path):
    (file := tmp_path / "file.npy").touch(0o600)
    (link := tmp_path / "link.npy").symlink_to(file)
    client.load(name, counting((3,))).save(link)
    assert link.is_symlink() and file.stat().st_mode & 0o777 == 0o600
    assert_same(np.load(file), counting((3,)))


@pytest.mark.parametrize("body", [SIZED, CHUNKED], ids=["sized", "chunked"])
def test_an_answer_cut_at_any_byte_raises(impostor, body, tmp_path):
    whole = b"HTTP/1.1 100 Continue\r\n\r\n" + ARRAY_HEAD + body
    needed = len(whole.rstrip())  # the line ends after the last chunk's 0 add nothing
    cuts = [whole[:end] for end in range(needed)]
    tensor = handle(impostor(*cuts, *cuts, whole))
    for download in (tensor.read, lambda: tensor.save(tmp_path / "t")):
        for _ in cuts:
            with pytest.raises(errors.TensorsideError) as caught:
                download()
            assert caught.value.code in ("cut_short", "foreign_answer")
    assert not any(tmp_path.iterdir())
    assert tensor.read().tobytes() == b"abcdef"


@pytest.mark.parametrize(
    "answer",
    [
        b"SSH-2.0-other\r\n",
        b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 6\r\n\r\n<html>",
        b'HTTP/1.1 404 Not Found\r\nContent-Length: 12\r\n\r\n{"error": 1}',
        b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: 6\r\n\r\n<html>",
        ARRAY_HEAD + b"\r\nabcdef",
    ],
)
def test_someone_elses_answer_is_not_taken_for_data(impostor, answer, tmp_path):
    tensor = handle(impostor(*[answer] * 3))
    for call in (tensor.read, tensor.refresh, lambda: tensor.save(tmp_path / "t")):
        with pytest.raises(errors.TensorsideError, match="no answer of tensorside's"):
            call()
        tensor.client.close()  # the impostor is about to, without having said so


@pytest.mark.parametrize("length", [5, 7])
def test_a_body_must_match_its_shape(impostor, length):
    answer = ARRAY_HEAD + b"Content-Length: %d\r\n\r\n" % length + bytes(length)
    with pytest.raises(errors.TensorsideError, match="shape"):
        handle(impostor(answer)).read()


def test_a_code_from_a_newer_service_is_kept(impostor):
    body = json.dumps({"code": "novel", "detail": "words"}).encode()
    answer = b"HTTP/1.1 409 Conflict\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
    with pytest.raises(errors.TensorsideError, match="words") as caught:
        handle(impostor(answer)).read()
    assert caught.value.code == "novel"


@pytest.mark.parametrize("size", [1, 1 << 26])
def test_silence_times_out(impostor, size):
    client = Client(impostor(lambda _: time.sleep(30)), timeout=0.1)
    with pytest.raises(errors.CutShort, match="silent"):
        client.load("t", np.zeros(size, np.uint8))


@pytest.mark.skipif(not shutil.which("openssl"), reason="making a certificate needs openssl")
def test_tls_checks_the_certificate(impostor, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *options], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    tensor = handle(impostor(*[ARRAY_HEAD + SIZED] * 2, tls=context))
    with pytest.raises(errors.Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
        tensor.read()
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert tensor.read().tobytes() == b"abcdef"

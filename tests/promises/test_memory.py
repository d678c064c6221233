"""Promise 6: a request needs under 128 MiB and 1 KiB a tensor. A worker bounds its open files.

With THOROUGH=1 the tensor has 2.5 GiB and the archive 100,000 members, which takes minutes.
"""

import io
import itertools
import json
import os
import re
import threading
import zipfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from core.formats.npy import npy_header
from tests.promises import THOROUGH
from tests.promises.writes import held_files
from tests.support.api import npy, ok, register, url

MIB = 1 << 20
PROMISED_MIB = 128
TENSOR_MIB, MEMBERS = (2560, 100_000) if THOROUGH else (256, 2_000)
SHAPE = (1, 4 * TENSOR_MIB, 1024, 64)  # of float32


@contextmanager
def heap_stays_small(server, label, since_mib, tensors=0):
    """Anonymous memory is the heap; buffers and staged files are mapped files."""
    samples, done = [], threading.Event()

    def sample():
        while not done.wait(0.002):
            samples.append(heap_mib(server))

    (sampler := threading.Thread(target=sample)).start()
    try:
        yield
    finally:
        done.set()
        sampler.join()
    growth = max([heap_mib(server), *samples]) - since_mib
    print(f"{growth:4} MiB  {label}")
    assert growth < PROMISED_MIB + tensors // 1024, label


def heap_mib(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"RssAnon:\s+(\d+)", status)[1]) >> 10


def elements(shape=SHAPE, dtype="f4"):
    piece = (np.arange(MIB // 4) % 7).astype(dtype).tobytes()
    return [piece] * (int(np.prod(shape)) // (MIB // 4))


def file(shape=SHAPE, dtype="f4", fortran=False):
    header = npy_header(np.dtype(dtype), shape)
    return [header.replace(b"False", b"True ") if fortran else header, *elements(shape, dtype)]


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(out := io.BytesIO(), "w", method, compresslevel=1) as archive:
        for name, pieces in members:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                member.writelines(pieces)
    return out.getvalue()


def safetensors_header(names, shape):
    size = 4 * int(np.prod(shape))
    text = json.dumps(
        {
            name: {"dtype": "F32", "shape": shape, "data_offsets": [at * size, (at + 1) * size]}
            for at, name in enumerate(names)
        }
    ).encode()
    return len(text).to_bytes(8, "little") + text


def send(server, method, target, pieces=(), headers=None):
    """The answer is read and thrown away."""
    length = {"Content-Length": str(sum(map(len, pieces)))}
    how = {"content": iter(pieces), "headers": length if headers is None else headers}
    with server.http.stream(method, target, timeout=600, **how) as reply:
        assert reply.is_success, reply.read()
        for _ in reply.iter_raw():
            pass


def requests_of_every_route():
    form = {"Content-Type": "multipart/form-data; boundary=end"}
    part = b'--end\r\nContent-Disposition: form-data; name="f"; filename="f"\r\n\r\n'
    nchw, points = (1, 64, SHAPE[1], 1024), np.zeros((250_000, 4), "i8")
    yield "PUT", url("t", "/data?layout=NHWC"), file(fortran=True)
    yield "PUT", url("t", "/data"), file(), {}
    yield "PUT", url("t", "/data"), [part, *file(), b"\r\n--end--\r\n"], form
    yield "PUT", url("t", "/data?layout=NCHW&cast=true"), file(nchw, "i2")
    yield "PUT", url("t", "/buffer"), elements()
    yield "PUT", url("quantized", "/data?quantize=true"), file()
    yield "POST", "/v1/load", [zipped([("t", file())])]
    yield "POST", "/v1/load", [safetensors_header(["t"], SHAPE), *elements()]
    for tail in ("/data", "/data?layout=NCHW", "/buffer"):
        yield "GET", url("t", tail)
    yield "GET", url("t", "/stats?bins=65536&top=65536")
    yield "GET", url("t", "/stats?bins=15000&top=1000&by=c")
    yield "GET", url("t", "/data?format=json&h=:15")
    yield "GET", url("t", "/image")
    yield "GET", url("t", "/image?with=quantized")
    yield "GET", url("quantized", "/data?dequantize=true")
    yield "POST", url("t", "/compare?layout=NCHW"), file(nchw)
    yield "POST", url("t", "/compare?with=quantized")
    yield "POST", url("t", "/compare?with=quantized&by=c")
    yield "GET", url("t", "/image?percentile=99")
    yield "GET", "/v1/stats?bins=64"
    yield "POST", "/v1/compare?prefix=t&with=quantized&match=values"
    yield "POST", url("t", "/at"), [json.dumps({"index": [[0] * 4] * 500_000}).encode()]
    many = 16_000_000 if THOROUGH else 5_000_000
    header = npy_header(points.dtype, (many, 4))
    yield "POST", url("t", "/at"), [header, *[points.tobytes()] * (many // len(points))]
    rows = np.arange(SHAPE[1])[:: -1 - SHAPE[1] // 2048][:1024]  # 256 MiB
    yield "POST", url("t", "/gather?axes=h"), [npy(rows)]
    yield "POST", url("quantized", "/gather?axes=h&dequantize=true"), [npy(rows)]
    yield "POST", url("t", "/gather?axes=h&interpolate=linear"), [npy(rows / 2)]
    members = [("index", [npy(rows)]), ("values", file((len(rows), 1, 1024, 64)))]
    yield "POST", url("t", "/scatter?axes=h"), [zipped(members)]
    yield "POST", url("quantized", "/scatter?axes=h&quantize=true"), [zipped(members)]
    yield "GET", url("t", "/reduce?op=max&over=n&h=:1024")
    yield "GET", url("quantized", "/reduce?op=mean&over=hw")
    most_json = json.dumps([[0.5] * 4] * 250_000, separators=(",", ":")).encode()
    yield "PUT", url("json", "/data?format=json"), [most_json]
    yield "DELETE", url("t")
    yield "PUT", url("t"), [json.dumps({"dtype": "float32", "shape": SHAPE, "fill": 1}).encode()]


def test_two_long_runs_pair_by_values(start_server):
    server, layers = start_server(), np.random.default_rng(0).standard_normal((2000, 4096), "f4")
    for prefix, kept in (("a/", layers), ("b/", np.delete(layers, slice(3, None, 100), 0))):
        members = ((f"layer{at}", [npy(layer)]) for at, layer in enumerate(kept))
        send(server, "POST", f"/v1/load?prefix={prefix}", [zipped(members, zipfile.ZIP_STORED)])
    with heap_stays_small(server, "pairing by values", heap_mib(server)):
        found = server.http.post("/v1/compare?prefix=a/&with=b/&match=values", timeout=600).json()
    assert found["close"]
    assert found["only"] == [f"a/layer{at}" for at in range(3, 2000, 100)]


def test_no_route_follows_the_tensors_size(start_server):
    server = start_server()
    quantization = {"scale": [0.5] * 64, "zero_point": [0] * 64, "axis": 3}
    register(server.http, "quantized", dtype="int8", shape=SHAPE, quantization=quantization)
    at_rest = heap_mib(server)
    for request in requests_of_every_route():
        with heap_stays_small(server, " ".join(request[:2]), at_rest):
            send(server, *request)


@pytest.mark.parametrize("form", ["npz", "safetensors"] if THOROUGH else ["npz"])
def test_many_tensors_under_a_low_limit_on_open_files(start_server, form):
    def archive(columns):
        values = np.arange(2 * columns, dtype="f4").reshape(2, columns)
        if form == "npz":
            return [zipped(zip(names, itertools.repeat([npy(values)])), zipfile.ZIP_STORED)]
        return [safetensors_header(names, values.shape), values.tobytes() * len(names)]

    def start_afresh():
        if THOROUGH:  # Python keeps some of what the last request has freed
            server.stop()
            server.start()

    names = [f"model.layers.{number}.self_attn.q_proj.weight" for number in range(MEMBERS)]
    server = start_server(prefix=["prlimit", "--nofile=1024:1024"])
    at_rest = heap_mib(server)
    for label, columns in [("first load", 3), ("reload", 3), ("replace", 4)]:
        start_afresh()
        with heap_stays_small(server, f"{label} of {MEMBERS} members", at_rest, MEMBERS):
            send(server, "POST", "/v1/load?replace=true", archive(columns))
    for name in names[:: MEMBERS // 1000]:
        assert ok(server.http.get(url(name, "/at?index=1,3"))).json() == {"value": 7, "version": 3}
    assert len(held_files(server.process.pid, server.data_dir)) < 512
    for method, target, runs in [
        ("GET", "/v1/archive?prefix=model.", 1),
        ("GET", "/v1/stats?prefix=model.", 1),
        ("POST", "/v1/compare?prefix=model.&with=model.", 2),
    ]:
        start_afresh()
        with heap_stays_small(server, target, at_rest, runs * MEMBERS):
            send(server, method, target)
    start_afresh()
    with heap_stays_small(server, f"delete of {MEMBERS} tensors", at_rest):
        reply = server.http.delete("/v1/tensors?prefix=model.", timeout=600)
    assert ok(reply).json() == {"deleted": MEMBERS}
    assert os.listdir(server.data_dir / "buffers") == []

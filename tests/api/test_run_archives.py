"""A run as a whole: POST /v1/load?prune=true, and GET /v1/archive."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy

from core.dtypes import DTYPES
from tests.support import arrays
from tests.support.api import (
    assert_same,
    counting,
    fetch,
    load,
    npy,
    npz,
    ok,
    refused,
    register,
    url,
)
from tests.support.archives import raw_safetensors, zipped

DEFINITION = ("dtype", "shape", "layout", "quantization")


@pytest.fixture
def run(name):
    return f"{name}/"


def post(http, prefix, body, **query):
    return http.post("/v1/load", params={"prefix": prefix, **query}, content=body)


def archive(http, prefix):
    return http.get("/v1/archive", params={"prefix": prefix})


def listed(http, prefix):
    tensors = ok(http.get("/v1/tensors", params={"prefix": prefix, "order": "loaded"})).json()
    return {tensor["name"].removeprefix(prefix): tensor for tensor in tensors["tensors"]}


def test_prune_leaves_only_the_archive_in_its_order(http, run):
    load(http, outside := run[:-1] + "-other", np.ones(1))
    ok(post(http, run, npz(a=np.ones(2), stale=np.ones(2), b=np.ones(2))))
    register(http, f"{run}view", parent=f"{run}stale", shape=[1])
    before = listed(http, run)
    ok(post(http, run, npz(new=np.zeros(1), b=np.zeros(3), a=np.zeros(2)), prune=True))
    after = listed(http, run)
    assert [(name, t["version"]) for name, t in after.items()] == [("new", 1), ("b", 2), ("a", 2)]
    assert after["a"]["id"] == before["a"]["id"]  # neighbours keep their mapping
    assert_same(fetch(http, f"{run}b"), np.zeros(3))
    ok(http.get(url(outside)))


@pytest.mark.parametrize(
    "old",
    [
        {"layout": "HW"},
        {"padding": [[0, 0], [1, 1]]},
        {"quantization": {"scale": 0.5}},
        {"dtype": "float32"},
        {"strides": [0, 1]},
    ],
    ids=lambda old: next(iter(old)),
)
def test_prune_carries_nothing_over(http, run, old):
    register(http, f"{run}a", **{"dtype": "int8", "shape": [2, 3]} | old)
    ok(post(http, run, npz(a=(array := counting((2, 3), "int8"))), prune=True, cast=True))
    tensor = listed(http, run)["a"]
    assert [tensor[key] for key in ("layout", "padding", "quantization")] == [None] * 3
    assert_same(fetch(http, f"{run}a"), array)


def test_a_refused_prune_changes_nothing(http, run):
    ok(post(http, run, npz(a=np.ones(2), b=np.ones(2))))
    before, body = listed(http, run), npz(a=np.zeros(2))
    for prefix in ("", run[:-1]):
        assert "end in /" in refused(post(http, prefix, body, prune=True), "invalid_request")
    assert "nothing to load" in refused(post(http, run, npz(), prune=True), "bad_file")
    assert "notes" in refused(post(http, run, zipped({"notes": "x"}), prune=True), "bad_file")
    refused(post(http, run, safetensors.numpy.save({"a": np.ones(2)})[:-1], prune=True), "bad_file")
    register(http, view := run[:-1] + "-view", parent=f"{run}b", shape=[1])
    assert view in refused(post(http, run, body, prune=True), "in_use")
    assert listed(http, run) == before


def test_another_program_s_safetensors_load_in_natural_order(http, run):
    names = [f"layer{number}" for number in range(12)]
    ok(post(http, run, raw_safetensors({name: ("U8", [1], b"\1") for name in sorted(names)})))
    assert list(listed(http, run)) == names


def test_an_archive_restores_values_order_layouts_and_quantization(http, run):
    rng, expected = np.random.default_rng(0), {}
    for dtype in list(DTYPES)[::-1] * 2:
        if dtype == "complex128":
            continue
        shape, member = arrays.random_shape(rng, lengths=(0, 1, 3, 4, 5)), f"ü{-len(expected)}/x"
        fields = {"layout": arrays.random_layout(rng, len(shape)), "padding": [[1, 2]] * len(shape)}
        if "int" in dtype and shape and shape[0]:
            per_axis = {"scale": rng.uniform(1, 2, shape[0]).tolist(), "axis": 0}
            whole = {"scale": 0.1, "zero_point": 3, "rounding": "even"}
            fields["quantization"] = per_axis if rng.integers(2) else whole
        register(http, run + member, dtype=dtype, shape=shape, **fields)
        expected[member] = arrays.random_bits(rng, shape, DTYPES[dtype])
        ok(http.put(url(run + member, "/data"), content=npy(expected[member])))
    load(http, f"{run}large", large := counting((3, 700_001)))
    register(http, f"{run}box", parent=f"{run}large", origin=[1, 2], shape=[2, 5])
    expected |= {"large": large, "box": large[1:, 2:7]}

    ok(post(http, copy := f"copy-{run}", ok(archive(http, run)).content, prune=True, layout="AB"))
    originals, copies = listed(http, run), listed(http, copy)
    assert list(copies) == list(expected)
    for member, array in expected.items():
        if array.ndim == 2:
            originals[member]["layout"] = originals[member]["layout"] or "AB"
        assert [copies[member][k] for k in DEFINITION] == [originals[member][k] for k in DEFINITION]
        assert_same(fetch(http, copy + member), array)


def test_safetensors_reads_an_archive_with_each_member_aligned(http, run):
    members = {"b": counting((3,), "int8"), "a": counting((2, 2), "float64"), "c": np.float16(2)}
    ok(post(http, run, npz(**members)))
    reply = ok(archive(http, run))
    assert reply.headers["content-disposition"] == f'attachment; filename="{run[:-1]}.safetensors"'
    length = int.from_bytes(reply.content[:8], "little")
    header, read = json.loads(reply.content[8 : 8 + length]), safetensors.numpy.load(reply.content)
    assert list(header) == ["__metadata__", *members]
    for member, array in members.items():
        assert_same(read[member], array)
        assert (8 + length + header[member]["data_offsets"][0]) % array.itemsize == 0


def test_the_file_s_name_stays_text(http, name):
    load(http, f'{name}";ü/a', np.ones(1))
    assert ok(archive(http, f'{name}";ü/')).headers["content-disposition"] == (
        f'attachment; filename="{name}___.safetensors"; '
        f"filename*=UTF-8''{name}%22%3B%C3%BC.safetensors"
    )


@pytest.mark.parametrize(
    ("member", "fields", "code"),
    [
        ("empty", {"dtype": "int8"}, "not_loaded"),
        ("wide", {"dtype": "complex128", "fill": 0}, "unsupported_dtype"),
        ("__metadata__", {"dtype": "int8", "fill": 0}, "invalid_request"),
    ],
)
def test_a_tensor_that_cannot_go_in_refuses_the_archive_by_name(http, run, member, fields, code):
    refused(archive(http, run), "not_found")
    load(http, f"{run}good", np.ones(1))
    register(http, run + member, shape=[1], **fields)
    assert run + member in refused(archive(http, run), code)


@pytest.mark.parametrize("writer", ["one by one", "all at once", "new shapes and names"])
def test_an_archive_is_of_one_moment(start_server, writer):
    server, names, done = start_server("--workers", 2), list("abcdefgh"), threading.Event()
    http = server.http
    ok(post(http, "run/", npz(**{name: np.zeros(20_000) for name in names})))

    def write(step):
        if writer == "one by one":
            for name in names:
                load(http, f"run/{name}", np.full(20_000, float(step)))
            return
        is_steady = writer == "all at once"
        members = names if is_steady else [*names, f"step{step}"]
        array = np.full(20_000 if is_steady else 20_000 + step % 2, float(step))
        ok(post(http, "run/", npz(**dict.fromkeys(members, array)), prune=True))

    def keep_writing():
        step = 0
        while not done.is_set():
            write(step := step + 1)

    with ThreadPoolExecutor() as threads:
        writing, seen = threads.submit(keep_writing), set()
        try:
            while len(seen) < 25 and not writing.done():
                members = safetensors.numpy.load(ok(archive(http, "run/")).content)
                steps = [np.unique(members[name]).item() for name in names]
                assert steps == sorted(steps, reverse=True)
                assert steps[0] - steps[-1] <= (writer == "one by one")
                assert members.keys() - names <= {f"step{steps[0]:.0f}"}
                seen.add(steps[0])
        finally:
            done.set()
        writing.result()


def test_a_stalled_download_holds_up_no_writer(start_server):
    server = start_server("--max-lock-seconds", 1)
    load(server.http, "a", before := counting((8 << 20,)))
    with socket.create_connection(("127.0.0.1", server.port)) as slow:
        slow.sendall(b"GET /v1/archive HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
        start = slow.recv(12)
        load(server.http, "a", -before)
        body = (start + slow.makefile("rb").read()).partition(b"\r\n\r\n")[2]
    assert_same(safetensors.numpy.load(body)["a"], before)


def test_an_archive_of_more_tensors_than_descriptors(start_server):
    http = start_server(prefix=["prlimit", "--nofile=256:256"]).http
    ok(post(http, "", npz(**{str(number): np.int16(number) for number in range(600)})))
    members = safetensors.numpy.load(ok(archive(http, "")).content)
    assert {name: int(value) for name, value in members.items()} == {str(n): n for n in range(600)}


def test_a_quantization_s_axis_may_count_from_the_end(http, run):
    tensors = [{"name": "q", "quantization": {"scale": [0.5, 2.0], "axis": -1}}]
    metadata = {"tensorside": json.dumps({"version": 1, "tensors": tensors})}
    for _ in ("registers", "overwrites"):
        ok(post(http, run, raw_safetensors({"q": ("I8", [1, 2], b"\2\3")}, metadata)))
    assert fetch(http, f"{run}q", dequantize=True).tolist() == [[1, 6]]


def test_an_archive_with_no_room_to_stage_leaves_nothing_behind(start_server):
    http = start_server("--capacity", "5MB").http
    ok(post(http, "", npz(**{name: counting((250_000,)) for name in "abc"})))
    refused(archive(http, ""), "no_space")
    assert_same(safetensors.numpy.load(ok(archive(http, "a")).content)[""], counting((250_000,)))
    load(http, "d", counting((400_000,)))

"""Gather, scatter and reduce over HTTP. tests/core/test_features.py has the arithmetic."""

import io
import json

import numpy as np
import pytest
import safetensors.numpy
from scipy.ndimage import map_coordinates

from core.formats.npy import npy_header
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
from tests.support.dtypes import DTYPES

NCHW = counting((2, 3, 4, 5))


def array_of(reply):
    return np.load(io.BytesIO(ok(reply).content)).view(DTYPES[reply.headers["tensor-dtype"]])


def post(http, name, tail, body):
    content = body if isinstance(body, bytes) else json.dumps(body)
    return http.post(url(name, tail), content=content)


@pytest.fixture
def maps(http, name):
    load(http, name, NCHW, layout="NCHW")
    return name


@pytest.mark.parametrize("dtype", DTYPES)
def test_rows_of_every_dtype_come_and_go_bit_for_bit(http, name, dtype):
    rng = np.random.default_rng(0)
    table, rows = (arrays.random_bits(rng, (n, 3), DTYPES[dtype]) for n in (6, 3))
    register(http, name, dtype=dtype, shape=[9, 4], padding=[[1, 0], [2, 1]])
    register(http, box := f"{name}/box", parent=name, origin=[2, 1], shape=[6, 3])
    load(http, box, table)
    assert ok(post(http, box, "/scatter", npz(index=[4, 0, 4], values=rows))).json()["version"] == 2
    table.view("u1")[[0, 4]] = rows.view("u1")[1:]
    assert_same(fetch(http, box), table)
    assert_same(array_of(post(http, box, "/gather", npy([5, 4, 5]))), table[[5, 4, 5]])


def test_the_answer_follows_the_body_unless_a_format_is_given(http, maps):
    points, expected = [[4, 0], [1, 3]], NCHW[1, :, [0, 3], [4, 1]]
    tail = "/gather?axes=wh&n=1"
    answer = {"dtype": "float32", "shape": [2, 3], "values": expected.tolist(), "version": 1}
    assert ok(post(http, maps, tail, points)).json() == answer
    assert ok(post(http, maps, f"{tail}&format=json", npy(points))).json() == answer
    assert_same(array_of(post(http, maps, tail, npy(np.asfortranarray(points, ">u2")))), expected)
    reply = ok(post(http, maps, "/gather?axes=3,2&index=1&format=raw", points))
    assert (reply.content, reply.headers["tensor-shape"]) == (expected.tobytes(), "2,3")
    assert {"tensor-id", "tensor-version"} <= set(reply.headers)
    assert ok(post(http, maps, tail, [])).json()["shape"] == [0, 3]


def test_keypoints_are_sampled_as_scipy_does(http, maps):
    points = [[0.5, 3.25], [3, 4], [-0.5, 1], [2, 4.75]]
    for outside, mode in [("clamp", "nearest"), ("zero", "grid-constant")]:
        tail = f"/gather?axes=hw&n=1&interpolate=linear&outside={outside}&format=npy"
        expected = [map_coordinates(c, np.transpose(points), order=1, mode=mode) for c in NCHW[1]]
        assert_same(array_of(post(http, maps, tail, points)), np.transpose(expected))


def test_a_table_with_a_scale_for_each_row(http, name):
    steps = {"scale": [1, 0.5, 0.25], "zero_point": [0, 1, 2], "axis": 0}
    register(http, name, dtype="int8", shape=[3, 2], quantization=steps, fill=3)
    ok(post(http, name, "/scatter?quantize=true", {"index": [2, 1], "values": [[1, -1], [2, 999]]}))
    assert ok(post(http, name, "/gather", [2, 1])).json()["values"] == [[6, -2], [5, 127]]
    real = ok(post(http, name, "/gather?dequantize=true", [2, 1])).json()
    assert (real["dtype"], real["values"]) == ("float32", [[1, -1], [2, 63]])
    assert array_of(http.get(url(name, "/reduce?op=sum&over=1"))).tolist() == [6, 65, 0]


def test_a_layout_lends_names_but_never_renames(http, name, maps):
    load(http, plain := f"{name}/plain", NCHW)
    found = post(http, plain, "/gather?axes=c&layout=NCHW&format=npy", [2])
    assert_same(array_of(found), NCHW[None, :, 2])
    rows = {"index": [[0, 0, 0, 0]], "values": [1]}
    for reply in [
        post(http, maps, "/gather?axes=c&layout=NHWC", [2]),
        post(http, maps, "/scatter?axes=nhwc&layout=NHWC", rows),
        post(http, maps, "/at?layout=NHWC", {"h": [1], "w": [2], "c": [0]}),
        http.get(url(maps, "/at?h=1&w=2&c=0&layout=NHWC")),
        http.put(url(maps, "/at?h=1&w=2&c=0&layout=NHWC"), json={"value": 1}),
        http.get(url(maps, "/stats?c=1&layout=NHWC")),
        http.get(url(maps, "/image?n=0&c=1&layout=NHWC")),
        http.post(url(maps, f"/compare?with={maps}&layout=NHWC")),
        http.get(url(maps, "/reduce?op=sum&over=3&layout=NHWC")),
    ]:
        assert "has the layout NCHW, not NHWC" in refused(reply, "invalid_request")


def test_elements_are_the_gather_on_every_axis(http, maps):
    found = post(http, maps, "/at?axes=hwc", npy([[3, 4, 2], [0, 1, 0]]))
    assert_same(array_of(found), NCHW[0, [2, 0], [3, 0], [4, 1]])
    assert "none for c" in refused(
        post(http, maps, "/at?axes=hw", npy([[3, 4]])), "invalid_request"
    )


@pytest.mark.parametrize(
    ("query", "body", "code", "words"),
    [
        ("axes=hw", [[0, 0], [0, 5]], "out_of_bounds", "point 1: w=5 is outside"),
        ("axes=h", [-1], "out_of_bounds", "point 0: h=-1"),
        ("axes=h", [2**70], "out_of_bounds", "63 bits"),
        ("axes=h", [0, 1.5], "invalid_request", "points[1] is 1.5"),
        ("axes=h", [True], "invalid_request", "takes integers"),
        ("axes=h", npy([1.0]), "dtype_mismatch", "integers"),
        ("axes=hw", [[0, 0], [0]], "invalid_request", "points[1] is a list of 1"),
        ("", [[0, 0]], "invalid_request", "name other axes with axes="),
        ("", {"index": [0]}, "invalid_request", "takes integers"),
        ("", 0, "invalid_request", "(points, 1)"),
        ("", b"", "invalid_request", "empty"),
        ("", npy([0, 1])[:-1], "bad_file", "cut short"),
        ("axes=h&h=1", [1], "invalid_request", "cannot narrow"),
        ("axes=h&interpolate=linear", [3.001], "out_of_bounds", "h=3.001"),
        ("axes=h&interpolate=linear&outside=clamp", npy([np.nan]), "out_of_bounds", "h=nan"),
        ("axes=h&interpolate=cubic", [1], "invalid_request", "linear"),
        ("dequantize=true", [1], "invalid_request", "no quantization"),
        ("if_id=0", [1], "conflict", "id"),
    ],
)
def test_a_refused_gather_says_why(http, maps, query, body, code, words):
    assert words in refused(post(http, maps, f"/gather?{query}", body), code)


def test_a_scatter_takes_json_npz_and_safetensors(http, maps):
    index, values = np.array([[3, 0], [1, 4]]), -counting((2, 2))
    expected = NCHW.copy()
    for body in [
        lambda rows: {"values": rows.tolist(), "index": index.tolist()},
        lambda rows: npz(compressed=True, values=np.asfortranarray(rows, ">f4"), index=index),
        lambda rows: safetensors.numpy.save({"index": index, "values": rows}),
    ]:
        values *= 2
        ok(post(http, maps, "/scatter?axes=hw&n=1&c=::-2", body(values)))
        expected[1, ::-2, index[:, 0], index[:, 1]] = values
        assert_same(fetch(http, maps), expected)
    assert ok(post(http, maps, "/scatter", {"index": [], "values": []})).json()["version"] == 5


ROWS = np.ones((2, 2), "f2")


@pytest.mark.parametrize(
    ("query", "body", "code", "words"),
    [
        ("", {"index": [0, 4], "values": ROWS.tolist()}, "out_of_bounds", "point 1: index[0]=4"),
        ("", {"index": [0, 1], "values": [[1, 1], [1, 1e9]]}, "value_out_of_range", "values[1, 1]"),
        ("", {"index": [0, 1], "values": [[1, 1], [None, 1]]}, "invalid_request", "values[1, 0]"),
        ("", {"index": [0, 1], "values": [[1, 1]]}, "shape_mismatch", "is not (2, 2)"),
        ("", {"index": [0, 1], "values": 1}, "rank_mismatch", "is not (2, 2)"),
        ("", {"index": [0]}, "invalid_request", '"index" and "values"'),
        ("", [0], "invalid_request", '"index" and "values"'),
        ("", npz(index=[0, 1], values=ROWS.astype("f4")), "dtype_mismatch", "cast=true"),
        ("cast=true", npz(index=[0, 1], values=[[1, 1], [7e4, 1]]), "value_out_of_range", "[1, 0]"),
        ("quantize=true", npz(index=[0, 1], values=ROWS), "invalid_request", "no quantization"),
        ("", npz(index=[0.0, 1.0], values=ROWS), "dtype_mismatch", "integers"),
        ("", npz(index=["a", "b"], values=ROWS), "bad_file", "no numbers"),
        ("", npz(index=[0, 1], rows=ROWS), "invalid_request", "'rows'"),
        ("", npz(values=ROWS), "invalid_request", '"index" and "values"'),
        ("", npz(index=[0, 1], values=ROWS)[:-9], "bad_file", "cut short"),
        ("", npy(ROWS), "bad_file", "np.savez"),
        ("if_version=2", npz(index=[0, 1], values=ROWS), "conflict", "version 1"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_refused_scatter_says_why_and_changes_nothing(http, name, query, body, code, words):
    load(http, name, np.zeros((4, 2), "f2"))
    assert words in refused(post(http, name, f"/scatter?{query}", body), code)
    assert ok(http.get(url(name))).json()["version"] == 1
    assert not fetch(http, name).any()


def test_elements_that_overlap_take_no_scatter(http, name):
    register(http, name, dtype="int8", shape=[2], strides=[0], fill=1)
    refused(post(http, name, "/scatter", {"index": [0], "values": [2]}), "read_only")


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("op=mean&over=hw", NCHW.mean((2, 3), "f8")),
        ("op=sum", NCHW.sum(dtype="f8")),
        ("op=min&over=0,2&index=...,::2", NCHW[..., ::2].min((0, 2))),
        ("op=max&over=n&layout=NHWC", NCHW.max(0).transpose(1, 2, 0)),
        ("op=absmax&over=w&n=1&layout=HC", NCHW[1].max(2).T),
        ("op=argmax&over=w&w=1:3", np.argmax(NCHW[..., 1:3], 3) + 1),
        ("op=sum&over=c&h=:0", np.zeros((2, 0, 5))),
    ],
)
def test_reduce(http, maps, query, expected):
    assert_same(array_of(http.get(url(maps, f"/reduce?{query}"))), expected)
    answer = ok(http.get(url(maps, f"/reduce?{query}&format=json"))).json()
    assert (answer["shape"], answer["values"]) == (list(expected.shape), expected.tolist())


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("over=hw", "'op'"),
        ("op=median", "'absmax'"),
        ("op=argmax", "over="),
        ("op=sum&over=d", "no axis 'd'"),
        ("op=max&h=:0", "empty"),
    ],
)
def test_a_refused_reduce_says_why(http, maps, query, words):
    assert words in refused(http.get(url(maps, f"/reduce?{query}")), "invalid_request")


def test_a_large_answer_is_sent_whole(http, name):
    table = arrays.random_bits(np.random.default_rng(0), (1000, 256), "f2")
    ids = np.random.default_rng(1).integers(1000, size=128 * 512)
    load(http, name, table)
    assert array_of(post(http, name, "/gather", npy(ids))).tobytes() == table[ids].tobytes()


def test_what_is_too_large_is_refused_at_once(http, name):
    register(http, name, dtype="int8", shape=[2, 1 << 30], strides=[0, 0], fill=1)
    register(http, table := f"{name}/table", dtype="int8", shape=[2, 2])
    header = json.dumps(
        {"values": {"dtype": "I8", "shape": [3 << 30], "data_offsets": [0, 3 << 30]}}
    )
    unsized = iter([len(header).to_bytes(8, "little") + header.encode(), bytes(1 << 20)])
    for reply, flag in [
        (post(http, name, "/gather", npy([0, 1, 0])), "--max-feature-bytes"),
        (http.get(url(name, "/reduce?op=sum&over=0")), "--max-feature-bytes"),
        (http.post(url(table, "/scatter"), content=unsized), "--max-feature-bytes"),
        (post(http, name, "/gather", [0]), "format=npy"),
        (post(http, name, "/gather", npy_header(np.dtype("i1"), (16_000_001,))), "--max-points"),
    ]:
        assert flag in refused(reply, "too_large")


def test_the_examples_of_swagger_ui_work(start_server):
    http = start_server().http
    load(http, "conv1", counting((1, 16, 16, 8)), layout="NHWC")
    paths = ok(http.get("/openapi.json")).json()["paths"]
    for word in ("gather", "scatter", "reduce"):
        ((method, operation),) = paths[f"/v1/tensors/{{name}}/{word}"].items()
        query = {
            each["name"]: each["example"]
            for each in operation["parameters"][1:]
            if "example" in each
        }
        body = None
        if method == "post":
            (example,) = operation["requestBody"]["content"]["application/json"][
                "examples"
            ].values()
            body = example["value"]
        ok(http.request(method, url("conv1", f"/{word}"), params=query, json=body))

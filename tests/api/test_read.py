"""Elements, parts and raw buffers."""

import io

import numpy as np
import pytest

from tests.support.api import assert_same, counting, fetch, load, npy, ok, refused, register, url

NHWC = np.arange(2 * 3 * 4 * 5, dtype="float32").reshape(2, 3, 4, 5)


@pytest.fixture
def nchw(http, name):
    load(http, name, NHWC.transpose(0, 3, 1, 2), layout="NCHW")
    return name


def value(http, name, query=""):
    return ok(http.get(url(name, f"/at?{query}"))).json()["value"]


def test_at_by_name_or_by_position(http, nchw):
    reply = http.get(url(nchw, "/at?n=1&h=2&w=0&c=3"))
    assert (reply.headers["content-type"], reply.text) == (
        "application/json",
        '{"value":103.0,"version":1}',
    )
    assert value(http, nchw, "C=3&w=0&H=2") == NHWC[0, 2, 0, 3]
    for index in ("1,3,2,0", "[1,3,2,0]", "(1, 3, 2, 0)", "1,3,2,0&layout=NCHW"):
        assert value(http, nchw, f"index={index}") == NHWC[1, 2, 0, 3]


def test_a_position_in_another_layout_is_refused_not_misread(http, nchw):
    assert value(http, nchw, "h=2&w=0&c=1&layout=NCHW") == NHWC[0, 2, 0, 1]
    target = url(nchw, "/at?layout=NHWC")
    for reply in (
        http.get(f"{target}&h=2&w=0&c=1"),
        http.get(f"{target}&index=0,2,0,1"),
        http.put(f"{target}&index=0,2,0,1", json={"value": 1}),
        http.post(target, json={"index": [[0, 2, 0, 1]]}),
        http.post(target, content=npy([[0, 2, 0, 1]])),
    ):
        assert "NCHW" in refused(reply, "invalid_request")


@pytest.mark.parametrize(
    ("query", "code", "words"),
    [
        ("h=0&w=0&c=5", "out_of_bounds", "whose c runs from 0 to 4"),
        ("h=-1&w=0&c=0", "out_of_bounds", "h=-1"),
        (f"n={2**64}&h=0&w=0&c=0", "out_of_bounds", str(2**64)),
        ("index=0,0,0,-1", "out_of_bounds", "-1"),
        ("h=0&w=0", "invalid_request", "none for c"),
        ("h=0:2&w=0&c=0", "invalid_request", "/data"),
        ("h=1.5&w=0&c=0", "invalid_request", "1.5"),
        ("h=&w=0&c=0", "invalid_request", "integer"),
        ("h=0&w=0&c=0&d=0", "invalid_request", "n, c, h, w"),
        ("h=0&w=0&c=0&H=1", "invalid_request", "twice"),
        ("index=0,0,0", "invalid_request", "every axis"),
        ("index=0,0,0,0,0", "invalid_request", "5 entries"),
        ("index=0,0,0,0&c=0", "invalid_request", "not by both"),
        ("index=0,0,0,0&dequantize=true", "invalid_request", "no quantization"),
    ],
)
def test_refused_points(http, nchw, query, code, words):
    assert words in refused(http.get(url(nchw, f"/at?{query}")), code)


def test_any_letters_work_and_one_image_is_n_0(http, name):
    load(http, name, NHWC, layout="OIHW")
    assert value(http, name, "o=1&i=2&h=3&w=4") == value(http, name, "n=0&o=1&i=2&h=3&w=4") == 119
    refused(http.get(url(name, "/at?n=1&o=1&i=2&h=3&w=4")), "out_of_bounds")


def test_a_tensor_without_a_layout_is_read_by_index_or_named_for_one_request(http, name):
    load(http, name, NHWC)
    for tail in ("at", "data", "stats", "image"):
        detail = refused(http.get(url(name, f"/{tail}?h=1&w=2&c=0")), "invalid_request")
        assert "layout=NHWC" in detail and "layout=NCHW" in detail
    assert value(http, name, "h=1&w=2&c=0&layout=NHWC") == NHWC[0, 1, 2, 0]
    assert value(http, name, "h=1&w=2&c=0&layout=NCHW") == NHWC[0, 0, 1, 2]
    assert_same(fetch(http, name, c=1, layout="NCHW"), NHWC[:, 1])
    assert http.get(url(name)).json()["layout"] is None


@pytest.mark.parametrize(
    ("dtype", "stored", "spelled"),
    [
        ("float32", 0.1, 0.10000000149011612),
        ("float16", 0.1, 0.0999755859375),
        ("bfloat16", 0.1, 0.10009765625),
        ("float64", 5e-324, 5e-324),
        ("float64", -0.0, -0.0),
        ("float32", "NaN", "NaN"),
        ("float8_e5m2", "-Infinity", "-Infinity"),
        ("uint64", 2**64 - 1, 2**64 - 1),
        ("int64", 1 - 2**63, 1 - 2**63),
        ("int8", 3.0, 3),
        ("bool", True, True),
        ("complex64", [0.1, "Infinity"], [0.10000000149011612, "Infinity"]),
        ("complex128", 2, [2.0, 0.0]),
    ],
)
def test_json_holds_exactly_the_stored_value(http, name, dtype, stored, spelled):
    register(http, name, dtype=dtype, shape=[1])
    written = ok(http.put(url(name, "/at?index=0"), json={"value": stored})).json()
    found = [
        written["value"],
        value(http, name, "index=0"),
        *http.post(url(name, "/at"), json={"index": [[0]]}).json()["values"],
        *http.get(url(name, "/data?format=json")).json()["values"],
    ]
    assert repr(found) == repr([spelled] * 4)  # == would take 1 for True, and 0.0 for -0.0


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ('{"value": 128}', "value_out_of_range"),
        ('{"value": 1.5}', "value_out_of_range"),
        ('{"value": "NaN"}', "value_out_of_range"),
        ('{"value": [1, 1]}', "value_out_of_range"),
        ('{"value": 1e999}', "value_out_of_range"),
        ('{"value": "1"}', "invalid_request"),
        ('{"value": null}', "invalid_request"),
        ('{"value": 1, "index": 0}', "invalid_request"),
        ("{}", "invalid_request"),
    ],
)
def test_refused_values(http, name, body, code):
    register(http, name, dtype="int8", shape=[], fill=7)
    refused(http.put(url(name, "/at"), content=body), code)
    assert http.get(url(name, "/at")).json() == {"value": 7, "version": 1}


def test_writing_an_element_changes_only_it(http, nchw):
    target = url(nchw, "/at?h=1&w=2&c=3&if_version=1")
    assert http.put(target, json={"value": 1.5}).json() == {"value": 1.5, "version": 2}
    refused(http.put(target, json={"value": 9}), "conflict")
    expected = NHWC.copy()
    expected[0, 1, 2, 3] = 1.5
    assert_same(fetch(http, nchw, layout="NHWC"), expected)


@pytest.mark.parametrize(
    ("points", "values"),
    [
        ({"n": [1, 0], "h": [2, 0], "w": [0, 1], "c": [3, 4]}, [103, 9]),
        ({"H": [2, 0], "w": 1, "c": [3, 4]}, [48, 9]),
        ({"index": [[1, 3, 2, 0], [0, 4, 0, 1]]}, [103, 9]),
        ({"h": [], "w": [], "c": []}, []),
        ({"index": []}, []),
    ],
)
def test_many_points_as_json(http, nchw, points, values):
    assert http.post(url(nchw, "/at"), json=points).json() == {"values": values, "version": 1}


@pytest.mark.parametrize(
    ("points", "code"),
    [
        ({"h": [0, 3], "w": [0, 0], "c": [0, 0]}, "out_of_bounds"),
        ({"index": [[0, 0, 0, -1]]}, "out_of_bounds"),
        ({"index": [[0, 0, 0, 2**64]]}, "out_of_bounds"),
        ({"h": [0, 1], "w": [0], "c": [0]}, "invalid_request"),
        ({"h": [0], "w": [0]}, "invalid_request"),
        ({"h": [0.5], "w": [0], "c": [0]}, "invalid_request"),
        ({"h": [True], "w": [0], "c": [0]}, "invalid_request"),
        ({"h": [0], "w": [0], "c": [0], "x": [0]}, "invalid_request"),
        ({"h": [0], "w": [0], "c": [0], "layout": "NHWC"}, "invalid_request"),
        ({"index": [[0, 0, 0, 0], [0]]}, "invalid_request"),
        ({"index": [0, 0, 0, 0]}, "invalid_request"),
        ({"index": [[0, 0, 0]]}, "invalid_request"),
        ([], "invalid_request"),
    ],
)
def test_refused_lists_of_points(http, nchw, points, code):
    refused(http.post(url(nchw, "/at"), json=points), code)


@pytest.mark.parametrize("count", [0, 4, 300_000])
@pytest.mark.parametrize(("dtype", "order"), [("int64", "C"), ("uint8", "F"), (">i4", "C")])
def test_many_points_as_npy(http, nchw, count, dtype, order):
    stored = NHWC.transpose(0, 3, 1, 2)
    points = np.random.default_rng(0).integers(stored.shape, size=(count, 4))
    reply = ok(http.post(url(nchw, "/at"), content=npy(points.astype(dtype, order))))
    assert reply.headers["tensor-version"] == "1"
    assert_same(np.load(io.BytesIO(reply.content)), stored[tuple(points.T)])


def test_refused_files_of_points(http, nchw):
    def post(points):
        return http.post(url(nchw, "/at"), content=npy(points))

    assert "integers" in refused(post(np.zeros((1, 4))), "dtype_mismatch")
    assert "(points, 4)" in refused(post(np.zeros((4, 3), int)), "invalid_request")
    refused(post(np.full((1, 4), 2**64 - 1, "uint64")), "out_of_bounds")


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"layout": "NHWC"}, NHWC),
        ({"c": -1, "h": "1:"}, NHWC[:, 1:, :, -1]),
        ({"n": 0, "layout": "HWC"}, NHWC[0]),
        ({"n": 1, "w": "::-2", "layout": "NHWC"}, NHWC[1, :, ::-2]),
        ({"index": "0,::-1,...,-1"}, NHWC[0, :, -1, ::-1].T),
        ({"index": "1,4,2,3"}, NHWC[1, 2, 3, 4]),
        ({"h": "5:99", "layout": "NHWC"}, NHWC[:, 5:99]),
    ],
)
def test_a_part_in_each_format(http, nchw, query, expected):
    def get(**more):
        return ok(http.get(url(nchw, "/data"), params=query | more))

    assert get().content == npy(expected.copy())
    assert get(format="raw").content == expected.tobytes()
    assert get().headers["tensor-version"] == get(format="raw").headers["tensor-version"] == "1"
    described = {"dtype": "float32", "shape": list(expected.shape), "version": 1}
    assert get(format="json").json() == described | {"values": expected.tolist()}


@pytest.mark.parametrize(
    ("query", "code"),
    [
        ("c=-6", "out_of_bounds"),
        ("c=::0", "invalid_request"),
        ("index=None,0", "invalid_request"),
        ("index=...,0,...", "invalid_request"),
        ("layout=HWC", "shape_mismatch"),
        ("format=csv", "invalid_request"),
    ],
)
def test_refused_parts(http, nchw, query, code):
    refused(http.get(url(nchw, f"/data?{query}")), code)


def test_an_empty_tensor_with_vast_axes(http, name):
    load(http, name, np.zeros((0, 2**40, 2**20), "float32"))
    assert ok(http.get(url(name, "/data?format=json"))).json()["values"] == []


def test_a_large_download_dense_or_gathered(http, name):
    array = np.random.default_rng(0).integers(1 << 30, size=(3, 1000, 1000), dtype="int32")
    load(http, name, array, layout="CHW")
    assert_same(fetch(http, name), array)
    assert_same(fetch(http, name, layout="HWC", w="::-1"), array.transpose(1, 2, 0)[:, ::-1])
    head = http.head(url(name, "/data?format=raw"))
    assert (head.headers["content-length"], head.content) == (str(array.nbytes), b"")


def test_every_read_at_version_0_is_not_loaded(http, name):
    register(http, name, dtype="int8", shape=[1, 1])
    for tail in ("/at?index=0,0", "/data", "/buffer", "/stats", "/image"):
        refused(http.get(url(name, tail)), "not_loaded")
    for tail in ("/at", "/compare"):
        refused(http.post(url(name, tail), content=npy(np.zeros((1, 2), int))), "not_loaded")


def test_a_broadcast_is_written_only_through_its_buffer(http, name):
    register(http, name, dtype="int16", shape=[2, 3], strides=[0, 4], offset=2)
    register(http, box := f"{name}/a", parent=name, origin=[0, 0], shape=[1, 3])
    raw = counting([7], "int16")
    assert http.put(url(name, "/buffer?if_version=0"), content=raw.tobytes()).json()["version"] == 1
    assert fetch(http, name).tolist() == [[2, 4, 6]] * 2
    for each, rows in {name: 2, box: 1}.items():
        file = npy(np.zeros((rows, 3), "int16"))
        assert "/buffer" in refused(http.put(url(each, "/data"), content=file), "read_only")
        refused(http.put(url(each, "/at?index=0,0"), json={"value": 1}), "read_only")
        reply = http.get(url(each, "/buffer"))
        assert (reply.content, reply.headers["tensor-version"]) == (raw.tobytes(), "1")


def test_refused_buffers(http, name):
    register(http, name, dtype="int16", shape=[7], fill=0)
    register(http, f"{name}/a", parent=name, origin=[0], shape=[7])
    assert name in refused(http.put(url(f"{name}/a", "/buffer"), content=bytes(14)), "read_only")
    refused(http.put(url(name, "/buffer?if_version=0"), content=bytes(14)), "conflict")
    file = npy(np.zeros(7, "int16"))
    assert "/data" in refused(http.put(url(name, "/buffer"), content=file), "bad_file")
    for size in (0, 13, 15):
        for body in (bytes(size), iter([bytes(size)])):
            detail = refused(http.put(url(name, "/buffer"), content=body), "bad_file")
            assert {"14", str(size)} <= set(detail.split())
    assert http.get(url(name)).json()["version"] == 1


def test_a_float_whose_digits_say_another_integer_is_refused(http, name):
    def write(tensor, text):
        return http.put(url(tensor, "/at?index=0"), content=f'{{"value": {text}}}')

    register(http, name, dtype="int64", shape=[1])
    register(http, f"{name}f", dtype="float64", shape=[1])
    for text in ("9007199254740993.0", repr(float(2**60 + 256))):
        assert "as an integer" in refused(write(name, text), "value_out_of_range")
        assert write(f"{name}f", text).json()["value"] == float(text)
    assert write(name, "1e18").json()["value"] == 10**18


@pytest.mark.parametrize("shape", [(40_000,), (2, 1, 20_000), (3, 90, 70, 3), (20_000, 1, 1)])
def test_a_json_answer_of_many_pieces(http, name, shape):
    load(http, name, array := counting(shape))
    assert http.get(url(name, "/data?format=json")).json()["values"] == array.tolist()

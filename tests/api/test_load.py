"""PUT …/data: how a file is fitted to a tensor."""

from unittest.mock import ANY

import ml_dtypes
import numpy as np
import pytest

from tests.support.api import assert_same, counting, fetch, load, npy, refused, register, url

IMAGE = counting((1, 3, 4, 2))


def put(http, name, array, **query):
    return http.put(url(name, "/data"), params=query, content=npy(array))


def test_a_new_name_is_registered_from_the_header(http, name):
    first, second = put(http, name, IMAGE), put(http, name, IMAGE + 1)
    assert (first.status_code, first.json()["layout"], first.json()["version"]) == (201, None, 1)
    changed = {"version": 2, "modified": ANY}
    assert (second.status_code, second.json()) == (200, first.json() | changed)
    assert_same(fetch(http, name), IMAGE + 1)


@pytest.mark.parametrize(
    ("shape", "layout", "registered"),
    [((3, 4, 2), "nhwc", [1, 3, 4, 2]), ((1, 1, 3, 4), "HW", [3, 4]), ((), "C", [1])],
)
def test_a_new_name_takes_its_layout_and_that_many_axes(http, name, shape, layout, registered):
    descriptor = load(http, name, counting(shape), layout=layout)
    assert (descriptor["layout"], descriptor["shape"]) == (layout.upper(), registered)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_order_and_byte_order_are_only_how_the_file_stores_values(http, name, version):
    body = npy(np.asfortranarray(IMAGE.astype(">f4")), version)
    assert http.put(url(name, "/data"), content=body).json()["contiguous"]
    assert_same(fetch(http, name), IMAGE)


@pytest.mark.parametrize(
    ("file", "query"),
    [
        (IMAGE.transpose(0, 3, 1, 2), {"layout": "NCHW"}),
        (IMAGE.T, {"layout": "CWHN"}),
        (IMAGE[0].transpose(2, 0, 1), {"layout": "CHW"}),
        (IMAGE[0].transpose(2, 0, 1), {"layout": "NCHW"}),
        (IMAGE[:, :, None], {"layout": "NHDWC"}),
        (IMAGE[0], {}),
        (IMAGE[None, None], {}),
    ],
)
def test_the_files_axes_are_fitted(http, name, file, query):
    register(http, name, dtype="float32", shape=IMAGE.shape)
    load(http, name, file, **query)
    assert_same(fetch(http, name), IMAGE)


@pytest.mark.parametrize(
    ("file", "query", "code", "words"),
    [
        (IMAGE.transpose(0, 3, 1, 2), {}, "shape_mismatch", "it fits with layout=NCHW"),
        (IMAGE, {"layout": "NCHW"}, "shape_mismatch", "it fits with layout=NHWC"),
        (counting((2, 3, 4, 2)), {}, "shape_mismatch", "replace=true"),
        (IMAGE.ravel(), {}, "rank_mismatch", "(24,)"),
        (IMAGE[..., None], {}, "rank_mismatch", "(1, 3, 4, 2)"),
        (IMAGE, {"layout": "HW"}, "rank_mismatch", "layout=HW"),
        (IMAGE, {"layout": "NHWX"}, "shape_mismatch", "NHWC"),
        (IMAGE, {"layout": "N-HW"}, "invalid_request", "letter"),
        (IMAGE, {"layuot": "NCHW"}, "invalid_request", "layout"),
        (IMAGE.astype("f8"), {}, "dtype_mismatch", "cast=true"),
        (IMAGE.astype("f8") * 1e300, {"cast": True}, "value_out_of_range", "float32"),
        (IMAGE * 1j, {"cast": True}, "value_out_of_range", "imaginary"),
        (IMAGE, {"quantize": True}, "invalid_request", "quantization"),
        (IMAGE, {"if_version": 0}, "conflict", "1"),
        (IMAGE, {"c": 2}, "out_of_bounds", "0 to 1"),
        (IMAGE[..., 0], {"c": 0, "replace": True}, "invalid_request", "selection"),
        (np.array(["a"]), {}, "unsupported_dtype", "numeric"),
        (np.array([{}]), {}, "unsupported_dtype", "never unpickled"),
    ],
)
def test_a_refused_load_says_why_and_changes_nothing(http, name, file, query, code, words):
    before = load(http, name, -IMAGE, layout="NHWC")
    assert words in refused(put(http, name, file, **query), code)
    assert http.get(url(name)).json() == before
    assert_same(fetch(http, name), -IMAGE)


def test_a_failed_first_load_registers_nothing(http, name):
    assert "register" in refused(put(http, name, IMAGE, index=0), "not_found")
    refused(put(http, name, IMAGE, layout="HW"), "rank_mismatch")
    refused(put(http, name, IMAGE, if_version=1), "conflict")
    refused(http.put(url(name, "/data"), content=iter([npy(IMAGE)[:-1]])), "bad_file")
    refused(http.get(url(name)), "not_found")


def test_a_selection_loads_only_its_part_and_the_rest_is_zeros(http, name):
    register(http, name, dtype="float32", shape=IMAGE.shape)
    expected = np.zeros_like(IMAGE)
    expected[0, 1:, :, 1] = part = counting((2, 4))
    load(http, name, part.T, n=0, h="1:", c=1, layout="WH")
    expected[0, 0, ::-2] = part = counting((2, 2))
    load(http, name, part, index="0,0,::-2")
    assert_same(fetch(http, name), expected)


def test_if_version(http, name):
    assert load(http, name, IMAGE, if_version=0)["version"] == 1
    assert load(http, name, IMAGE, if_version=1)["version"] == 2
    refused(put(http, name, IMAGE, if_version=1), "conflict")
    refused(put(http, name, IMAGE[0, 0], if_version=1, replace=True), "conflict")


def test_replace_registers_anew_only_if_the_file_does_not_fit(http, name):
    first = load(http, name, IMAGE, layout="NHWC")
    assert load(http, name, IMAGE, replace=True) == first | {"version": 2, "modified": ANY}
    batch = counting((2, 3, 4, 2), "int8")
    refused(http.put(url(name, "/data?replace=true"), content=npy(batch)[:-1]), "bad_file")
    assert_same(fetch(http, name), IMAGE)
    reply = put(http, name, batch, replace=True, layout="NHWC")
    assert (reply.status_code, reply.json()["version"]) == (201, 3)
    assert reply.json()["id"] > first["id"]
    assert_same(fetch(http, name), batch)


def test_replace_is_how_a_tensor_gets_a_layout(http, name):
    load(http, name, IMAGE)
    assert "replace=true" in refused(put(http, name, IMAGE, layout="NHWC"), "invalid_request")
    assert load(http, name, IMAGE, layout="NHWC", replace=True)["layout"] == "NHWC"


def test_replace_spares_a_parent(http, name):
    load(http, name, IMAGE)
    register(http, f"{name}/a", parent=name, origin=[0] * 4, shape=[1] * 4)
    refused(put(http, name, np.ones(3), replace=True), "in_use")


@pytest.mark.parametrize(
    ("values", "dtype"),
    [([0.1, np.nan, -np.inf], "float16"), ([-128.0, 127.0], "int8"), ([2**24 + 1], "float32")],
)
def test_cast_is_astype(http, name, values, dtype):
    register(http, name, dtype=dtype, shape=[len(values)])
    load(http, name, values, cast=True)
    assert_same(fetch(http, name), np.array(values).astype(dtype))


@pytest.mark.parametrize(
    ("last", "dtype"),
    [(1.5, "int32"), (np.nan, "int64"), (-1, "uint64"), (2, "bool"), (7e4, "float16")],
)
def test_cast_refuses_even_the_last_value_of_a_large_file(http, name, last, dtype):
    register(http, name, dtype=dtype, shape=[300_000], fill=0)
    refused(put(http, name, np.append(np.ones(299_999), last), cast=True), "value_out_of_range")
    assert not fetch(http, name).any()


def test_quantize_rounds_ties_away_from_zero_and_clamps(http, name):
    register(http, name, dtype="uint8", shape=[6], quantization={"scale": 0.5, "zero_point": 10})
    reals = np.array([0.25, -0.25, 1.25, 1e9, -np.inf, 0.2], "float32")
    assert "quantize=true" in refused(put(http, name, reals), "dtype_mismatch")
    load(http, name, reals, quantize=True)
    refused(put(http, name, reals * np.nan, quantize=True), "value_out_of_range")
    assert fetch(http, name).tolist() == [11, 9, 13, 255, 0, 10]
    assert_same(fetch(http, name, dequantize=True), np.float32([0.5, -0.5, 1.5, 122.5, -5, 0]))


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_small_floats_load_as_np_save_writes_them(http, name, dtype):
    array = np.array([0.5, -3, 96]).astype(getattr(ml_dtypes, dtype))
    register(http, f"{name}/registered", dtype=dtype, shape=[3])
    for each, query in {f"{name}/registered": {}, name: {"dtype": dtype}}.items():
        assert load(http, each, array, **query)["dtype"] == dtype
        assert_same(fetch(http, each), array)


def test_a_void_file_needs_a_dtype_and_f1_is_e5m2(http, name):
    for void in ("V1", "V2"):
        assert "dtype=" in refused(put(http, name, np.zeros(2, void)), "unsupported_dtype")
    assert load(http, name, np.ones(2, ml_dtypes.float8_e5m2))["dtype"] == "float8_e5m2"

import mmap

import numpy as np
import pytest

from tests.support.api import assert_same, counting, fetch, load, ok, refused, register, url

NHWC = {"dtype": "float32", "shape": [1, 3, 4, 2]}


def geometry(descriptor):
    return descriptor["strides"], descriptor["offset"], descriptor["size"]


def test_the_descriptor(http, name):
    reply = http.put(url(name), json=NHWC)
    descriptor = reply.json()
    assert reply.status_code == 201
    assert descriptor == http.get(url(name)).json()
    assert descriptor.pop("id") > 0
    assert descriptor.pop("path").startswith("/dev/shm/")
    assert descriptor.pop("shm_key").startswith("/tensorside-")
    assert descriptor == NHWC | dict.fromkeys(["padding", "parent", "origin", "quantization"]) | {
        "name": name,
        "layout": "NHWC",
        "strides": [96, 32, 8, 4],
        "offset": 0,
        "size": 96,
        "contiguous": True,
        "read_only": False,
        "version": 0,
        "state": "empty",
        **dict.fromkeys(["modified", "expires", "source"]),
    }


def test_the_same_tensor_again_is_untouched_and_another_conflicts(http, name):
    first = register(http, name, **NHWC, fill=3)
    again = http.put(url(name), json=NHWC | {"dtype": "FP32", "layout": "nhwc", "fill": 4})
    assert (again.status_code, again.json()) == (200, first)
    assert (fetch(http, name) == 3).all()
    for other in ({"dtype": "int32"}, {"layout": "NCHW"}, {"shape": [1, 3, 4, 3]}):
        assert next(iter(other)) in refused(http.put(url(name), json=NHWC | other), "conflict")


def test_an_id_and_a_path_are_never_used_again(http, name):
    first = register(http, name, **NHWC)
    ok(http.delete(url(name)))
    second = register(http, name, **NHWC)
    assert second["id"] > first["id"]
    assert second["path"] != first["path"]


@pytest.mark.parametrize(
    ("spelling", "dtype"),
    [
        ("<f4", "float32"),
        (">i2", "int16"),
        ("|b1", "bool"),
        ("c16", "complex128"),
        ("FP16", "float16"),
        ("UINT64", "uint64"),
        ("BOOL", "bool"),
        ("BF16", "bfloat16"),
        ("float8_e4m3fn", "float8_e4m3fn"),
    ],
)
def test_dtype_spellings(http, name, spelling, dtype):
    assert register(http, name, dtype=spelling, shape=[2])["dtype"] == dtype


@pytest.mark.parametrize(
    ("rank", "given", "layout"),
    [
        (4, {}, "NHWC"),
        (3, {}, "HWC"),
        (2, {}, None),
        (0, {}, None),
        (32, {}, None),
        (4, {"layout": None}, None),
        (4, {"layout": "oihw"}, "OIHW"),
        (7, {"layout": "default"}, "DEFAULT"),
    ],
)
def test_layouts(http, name, rank, given, layout):
    assert register(http, name, dtype="uint8", shape=[1] * rank, **given)["layout"] == layout


@pytest.mark.parametrize(
    ("shape", "padding", "pairs"),
    [
        ([2, 3], [[1, 0], [2, 5]], [[1, 0], [2, 5]]),
        ([1, 2, 3, 4], "auto", [[0, 0], [0, 0], [4, 4], [4, 36]]),
        ([1, 1, 5], "auto", [[0, 0], [0, 0], [4, 36]]),
        ([5], "auto", [[4, 36]]),
    ],
)
def test_a_padded_buffer_is_np_pad(http, name, shape, padding, pairs):
    array = counting(shape, "int16")
    descriptor = register(http, name, dtype="int16", shape=shape, padding=padding, fill=-1)
    load(http, name, array)
    assert descriptor["padding"] == pairs
    padded = np.pad(array, pairs, constant_values=-1)
    assert http.get(url(name, "/buffer")).content == padded.tobytes()


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"strides": [32, 4]}, ([32, 4], 0, 64)),
        ({"strides": [4, 8], "offset": 12}, ([4, 8], 12, 36)),
        ({"strides": [4, 4]}, ([4, 4], 0, 16)),
        ({"strides": [0, 0]}, ([0, 0], 0, 4)),
        ({"strides": [32, 4], "size": 44}, ([32, 4], 0, 44)),
        ({"offset": 8}, ([12, 4], 8, 32)),
    ],
)
def test_explicit_strides(http, name, given, expected):
    assert geometry(register(http, name, dtype="float32", shape=[2, 3], **given)) == expected


def test_the_descriptor_maps_the_tensor_through_every_load(http, name):
    found = register(http, name, **NHWC, padding="auto")
    with open(found["path"], "rb") as file:
        memory = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    view = np.ndarray(found["shape"], found["dtype"], memory, found["offset"], found["strides"])
    for step in range(2):
        load(http, name, array := counting(NHWC["shape"]) + step)
        assert_same(view, array)


def test_fill_is_the_first_write(http, name):
    assert register(http, name, dtype="float16", shape=[2], fill="-Infinity")["version"] == 1
    assert fetch(http, name).tolist() == [-np.inf] * 2
    assert register(http, f"{name}0", dtype="bool", shape=[2], fill=False)["version"] == 1


def test_sub_tensors_nest_and_share_all_but_their_box(http, name):
    whole = counting((4, 5, 3), "int8")
    steps = {"scale": [0.5, 0.25, 2.0], "zero_point": [1, 2, 3], "axis": 2}
    parent = register(http, name, dtype="int8", shape=whole.shape, quantization=steps)
    register(http, f"{name}/a", parent=name, origin=[1, 1, 1], shape=[3, 3, 2])
    box = register(http, f"{name}/b", parent=f"{name}/a", origin=[1, 0, 1], shape=[2, 2, 1])
    assert (box["parent"], box["origin"]) == (f"{name}/a", [1, 0, 1])
    assert box["quantization"] == {"scale": [2.0], "zero_point": [3], "axis": 2}
    assert all(box[key] == parent[key] for key in ("dtype", "layout", "strides", "size", "path"))
    load(http, name, whole)
    whole[2:4, 1:3, 2:] = -7
    assert load(http, f"{name}/b", whole[2:4, 1:3, 2:])["version"] == 2
    assert_same(fetch(http, name), whole)
    assert http.get(url(name)).json()["version"] == 2


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        ({"origin": [0, 2, 0, 0]}, "out_of_bounds", "2:4"),
        ({"origin": [0, 0]}, "invalid_request", "origin"),
        ({"parent": "nobody"}, "not_found", "nobody"),
        ({"dtype": "int8"}, "invalid_request", "dtype"),
        ({"fill": 0}, "invalid_request", "fill"),
        ({"padding": "auto"}, "invalid_request", "padding"),
    ],
)
def test_refused_sub_tensors(http, name, change, code, words):
    register(http, name, **NHWC)
    box = {"parent": name, "origin": [0, 0, 0, 0], "shape": [1, 2, 2, 2]}
    assert words in refused(http.put(url(f"{name}/a"), json=box | change), code)


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        ({"dtype": "float"}, "unsupported_dtype", "float32"),
        ({"dtype": "O"}, "unsupported_dtype", "'O'"),
        ({"dtype": None}, "invalid_request", "dtype"),
        ({"shape": [1, -3]}, "invalid_request", "-3"),
        ({"shape": [1.5]}, "invalid_request", "1.5"),
        ({"shape": [True]}, "invalid_request", "True"),
        ({"shape": [1] * 33}, "invalid_request", "32"),
        ({"shape": [2**40, 2**40]}, "too_large", "2**62"),
        ({"layout": "NHW"}, "invalid_request", "4 axes"),
        ({"layout": "NHhC"}, "invalid_request", "distinct"),
        ({"layout": "default"}, "invalid_request", "4 axes"),
        ({"layuot": "NCHW"}, "invalid_request", "layuot"),
        ({"padding": [[1, 1]]}, "invalid_request", "padding"),
        ({"padding": [[0, 0], [0, 0], [0, 0], [1, -1]]}, "invalid_request", "-1"),
        ({"padding": "same"}, "invalid_request", "auto"),
        ({"padding": "auto", "offset": 4}, "invalid_request", "not both"),
        ({"strides": [96, 32, 8, 1]}, "invalid_request", "bytes"),
        ({"strides": [96, 32, 8, -4]}, "invalid_request", "-4"),
        ({"size": 92}, "out_of_bounds", "96"),
        ({"origin": [0, 0, 0, 0]}, "invalid_request", "parent"),
        ({"quantization": {"scale": 1, "zero_point": 0}}, "invalid_request", "integer"),
        ({"dtype": "int8", "quantization": {"scale": 0}}, "invalid_request", "positive"),
        ({"dtype": "int8", "quantization": {"scale": 1, "zp": 0}}, "invalid_request", "zero_point"),
        ({"dtype": "int8", "quantization": {"scale": [1], "axis": 3}}, "invalid_request", "2 sc"),
        ({"dtype": "uint8", "fill": 256}, "value_out_of_range", "255"),
        ({"fill": "zero"}, "invalid_request", "NaN"),
    ],
)
def test_a_refused_registration_says_why_and_leaves_nothing(http, name, change, code, words):
    assert words in refused(http.put(url(name), json=NHWC | change), code)
    refused(http.get(url(name)), "not_found")

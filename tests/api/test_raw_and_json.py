"""Raw bytes and JSON, as the body of a load or a comparison."""

import json

import numpy as np
import pytest

from tests.support import arrays
from tests.support.api import assert_same, counting, fetch, load, npy, ok, refused, register, url
from tests.support.dtypes import DTYPES

IMAGE = counting((1, 3, 4, 2))


def put(http, name, query, body):
    return http.put(url(name, f"/data?{query}"), content=body)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 2), (2, 1, 5)])
def test_what_a_read_gives_loads_again(http, name, dtype, shape):
    array = arrays.random_bits(np.random.default_rng(0), shape, DTYPES[dtype])
    query = f"format=raw&dtype={dtype}&shape={','.join(map(str, shape))}"
    assert put(http, name, query, array.tobytes()).status_code == 201
    assert_same(fetch(http, name), array)
    first = ok(http.get(url(name, "/data?format=json")))
    ok(put(http, f"{name}/copy", "format=json", first.content))
    assert http.get(url(f"{name}/copy", "/data?format=json")).content == first.content
    ok(put(http, name, "format=json", json.dumps(first.json()["values"])))
    assert http.get(url(name, "/data?format=json")).json() == first.json() | {"version": 2}


def test_raw_bytes_take_their_description_from_the_tensor(http, name):
    register(http, name, dtype="float32", shape=IMAGE.shape, padding="auto")
    ok(put(http, name, "format=raw&layout=NCHW", IMAGE.transpose(0, 3, 1, 2).tobytes()))
    assert_same(fetch(http, name), IMAGE)
    ok(put(http, name, "format=raw&c=1&dtype=int8&cast=true", iter([bytes(5), bytes(7)])))
    assert_same(fetch(http, name), IMAGE * np.float32([1, 0]))


def test_big_endian_bytes_are_taken_as_such(http, name):
    query, body = "format=raw&dtype=>f4&shape=1,3,4,2", IMAGE.astype(">f4").tobytes()
    for _ in ("a new name", "a reload"):
        ok(put(http, name, query, body))
        assert_same(fetch(http, name), IMAGE)
    assert ok(http.post(url(name, f"/compare?{query}"), content=body)).json()["close"]


@pytest.mark.parametrize(
    ("stored", "quantization", "text", "close"),
    [
        (np.int64([2**53 + 1, 3]), {}, '["9007199254740993", 3.0]', True),
        (np.int64([1_000_000, 3]), {}, "[1000001.0, 3.0]", False),
        (np.uint8([255, 1]), {}, "[300, 1.5]", False),
        (np.float16([0.1]), {}, "[0.1]", False),
        (np.float32([0.1, np.nan]), {}, '[0.1, "NaN"]', True),
        (np.complex64([1 + 2j]), {}, "[[1, 2]]", True),
        (np.array([True, False]), {}, "[true, false]", True),
        (np.int8([2, 4]), {"scale": 0.5}, "[2, 4]", True),
        (np.int8([2, 4]), {"scale": 0.5}, "[1.0, 2.0]", True),
    ],
)
def test_json_is_compared_as_it_is_written(http, name, stored, quantization, text, close):
    load(http, name, stored, **quantization)
    assert ok(http.post(url(name, "/compare?format=json"), content=text)).json()["close"] is close


def test_a_cast_keeps_the_tensors_dtype_through_a_replace(http, name):
    load(http, name, np.zeros(2, "f2"))
    query = "format=raw&dtype=float32&shape=(3,)&cast=true&replace=true"
    ok(put(http, name, query, np.float32([1, 2, 3]).tobytes()))
    assert_same(fetch(http, name), np.float16([1, 2, 3]))


@pytest.mark.parametrize(
    ("query", "text", "expected"),
    [
        ("", "[[1, 2]]", np.int64([[1, 2]])),
        ("", "[1, 2.5]", np.float64([1, 2.5])),
        ("", "[true, false]", np.array([True, False])),
        ("", '[1, "-Infinity"]', np.float64([1, -np.inf])),
        ("", '["18446744073709551615", 1]', np.uint64([2**64 - 1, 1])),
        ("", "0.1", np.float64(0.1)),
        (
            "&dtype=int64",
            '["-9007199254740993", 3.0, 1e3, 9007199254740993]',
            np.int64([-(2**53) - 1, 3, 1000, 2**53 + 1]),
        ),
        ("&dtype=float32", "[0.1, -0.0, 100000000000000000000]", np.float32([0.1, -0.0, 1e20])),
        ("&dtype=complex64", "[[1, 2], [3, 4]]", np.complex64([1 + 2j, 3 + 4j])),
        ("&dtype=int8&shape=2,2", "[1, 2, 3, 4]", np.int8([[1, 2], [3, 4]])),
        ("&dtype=int8&scale=0.5&zero_point=1&quantize=true", "[0.25, 99]", np.int8([2, 127])),
        ("&dtype=int8&scale=0.5&rounding=even&quantize=true", "[0.25]", np.int8([0])),
        ("", '\ufeff{"values": [1], "dtype": "FP16"}\r\n', np.float16([1])),
    ],
)
def test_json_for_a_new_name(http, name, query, text, expected):
    ok(put(http, name, f"format=json{query}", text))
    assert_same(fetch(http, name), expected)


def test_any_format_gives_a_new_name_its_quantization(http, name):
    described = load(http, name, np.int8([3, 5]), scale=0.5, zero_point=3)
    assert (described["quantization"]["scale"], described["quantization"]["zero_point"]) == (0.5, 3)
    assert fetch(http, name, dequantize=True).tolist() == [0, 1]
    refused(put(http, name, "scale=0.25&zero_point=3", npy(np.int8([3, 5]))), "dtype_mismatch")
    assert load(http, name, np.int8([3, 5]), scale=0.25, replace=True)["id"] != described["id"]


@pytest.mark.parametrize(
    ("query", "body", "code", "words"),
    [
        ("format=raw", bytes(5), "bad_file", "takes 4 bytes, but 5 came"),
        ("format=raw", iter([bytes(3)]), "bad_file", "takes 4 bytes, but 3 came"),
        ("format=raw", npy(np.int8([1])), "bad_file", "they are a .npy file"),
        ("format=raw&shape=4", bytes(4), "rank_mismatch", "(4,)"),
        ("format=raw&shape=2x2", bytes(4), "invalid_request", "between commas"),
        ("format=raw&shape=-1,2", bytes(4), "invalid_request", "between commas"),
        ("format=raw&dtype=uint8", bytes(4), "dtype_mismatch", "cast=true"),
        ("shape=2,2", npy(np.ones((2, 2), "i1")), "invalid_request", "format=raw"),
        ("zero_point=1", npy(np.ones((2, 2), "i1")), "invalid_request", "scale="),
        ("", b"[[1, 2], [3, 4]]", "bad_file", "format=json"),
        ("", bytes(4), "bad_file", "format=raw"),
        ("format=json", b"[[1, 2], [3, 128]]", "value_out_of_range", "values[1, 1]: 128"),
        ("format=json", b"[[1, 2.5], [3, 4]]", "value_out_of_range", "values[0, 1]: 2.5"),
        ("format=json", b'[[1, 2], ["NaN", 4]]', "value_out_of_range", "values[1, 0]: nan"),
        ("format=json", b'[[1, 2], [3, "x"]]', "invalid_request", "values[1, 1]"),
        ("format=json", b"[[1, null], [3, 4]]", "invalid_request", "values[0, 1]"),
        ("format=json", b"[[1, 2], [3]]", "invalid_request", "values[1] is a list of 1"),
        ("format=json", b"[[1, 2], 3]", "invalid_request", "values[1] is no list"),
        ("format=json", b"[[1, 2], [3, 4]", "invalid_request", "not JSON"),
        ("format=json", b"[" + b"0," * 1_100_000 + b"0]", "too_large", "--max-json-values"),
        ("format=json", b"[" * 40 + b"]" * 40, "invalid_request", "levels"),
        ("format=json", b'{"data": [1]}', "invalid_request", '"values"'),
        ("format=json", b'{"values": [[1, 2]], "shape": [2, 1]}', "shape_mismatch", "(1, 2)"),
        ("format=json", b'{"values": [[1, 2], [3, 4]], "dtype": "f4"}', "dtype_mismatch", "cast"),
        ("format=json&dtype=i8", b"[9007199254740993.0]", "value_out_of_range", "digits"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refused_body_says_why_and_changes_nothing(http, name, query, body, code, words):
    load(http, name, np.zeros((2, 2), "i1"))
    assert words in refused(put(http, name, query, body), code)
    assert ok(http.get(url(name))).json()["version"] == 1


@pytest.mark.parametrize("query", ["", "&dtype=int8", "&shape=4"])
def test_raw_bytes_for_a_new_name_need_a_dtype_and_a_shape(http, name, query):
    reply = put(http, name, f"format=raw{query}", bytes(4))
    assert "dtype= and shape=" in refused(reply, "invalid_request")
    refused(http.get(url(name)), "not_found")


def test_whole_numbers_in_json_are_compared_and_rounded_as_integers(http, name):
    load(http, name, np.array([2**63 + 1, 200_000], "u8"))
    for text, close in [("[%d, 200000.0]", True), ("[%d, 200001.0]", False)]:
        reply = http.post(url(name, "/compare?format=json"), content=text % (2**63 + 1))
        assert ok(reply).json()["close"] is close
    just_past_a_tie = 2**60 + 2**36 + 1  # as float64 it would be the tie, and round down
    ok(http.put(url(f"{name}f", "/data?format=json&dtype=float32"), json=[just_past_a_tie]))
    assert fetch(http, f"{name}f").tolist() == [2.0**60 + 2.0**37]


def test_numbers_as_text_get_no_advice_to_load_them_raw(http, name):
    detail = refused(http.put(url(name, "/data"), content=b"1.0,2.0\n3.0,4.0\n"), "bad_file")
    assert "np.loadtxt" in detail
    assert "format=raw" not in detail

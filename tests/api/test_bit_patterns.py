"""bfloat16 and float8 in a .npy file, which has no name for them."""

import numpy as np
import pytest

from core.dtypes import SMALL_FLOATS
from tests.support.api import assert_same, fetch, load, npy, npz, ok, refused, register, url

each_type = pytest.mark.parametrize("dtype", SMALL_FLOATS, ids=str)


def put(http, name, array, **query):
    return http.put(url(name, "/data"), params=query, content=npy(array))


def bits_of(dtype):
    return np.array([[1, 2, 4], [8, 0.5, 0.25]]).astype(dtype).view(f"u{dtype.itemsize}")


@each_type
def test_unsigned_integers_load_as_bit_patterns(http, name, dtype):
    bits = bits_of(dtype)
    for file in (bits, np.asfortranarray(bits)):  # the first registers the name
        load(http, name, file, dtype=dtype.name)
        assert_same(fetch(http, name), bits.view(dtype))
    reply = http.post(url(name, "/compare"), params={"dtype": dtype.name}, content=npy(bits))
    assert ok(reply).json()["close"]


@each_type
def test_cast_asks_for_the_integers_values(http, name, dtype):
    load(http, name, np.array([1, 2], f"u{dtype.itemsize}"), dtype=dtype.name, cast=True)
    assert_same(fetch(http, name), np.array([1, 2]).astype(dtype))


@each_type
def test_the_advice_for_bit_patterns_is_their_dtype(http, name, dtype):
    register(http, name, dtype=dtype.name, shape=[2, 3])
    detail = refused(put(http, name, bits_of(dtype)), "dtype_mismatch")
    assert f"bit patterns, add dtype={dtype.name}" in detail


def test_integers_in_an_archive_stay_integers(http, name):
    body = npz(ids=np.array([0x3F80], "u2"))
    ok(http.post("/v1/load", params={"prefix": name, "dtype": "bfloat16"}, content=body))
    assert_same(fetch(http, f"{name}ids"), np.array([0x3F80], "u2"))


@pytest.mark.parametrize("width", [1, 2])
def test_a_void_file_s_error_names_every_type_that_it_may_hold(http, name, width):
    detail = refused(put(http, name, np.zeros(2, f"V{width}")), "unsupported_dtype")
    for dtype in SMALL_FLOATS:
        assert (f"dtype={dtype.name}" in detail) == (dtype.itemsize == width)
    for other in ("float8_e4m3,", "float6_e2m3fn", "float4_e2m1fn", "uint4"):
        assert (other in detail) == (width == 1)

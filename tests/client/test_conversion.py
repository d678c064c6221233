"""Python objects are carried exactly, or refused."""

from collections import deque
from decimal import Decimal
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorside_client import errors
from tensorside_client.conversion import as_values
from tests.support.api import assert_same, counting

BIG = 2**53 + 1
BFLOAT16 = np.array([1.5, 2], ml_dtypes.bfloat16)
NUMBERS = st.one_of(
    st.booleans(),
    st.integers(-(2**65), 2**65),
    st.sampled_from([BIG, -BIG, 2**63, 2**64 - 1, np.int64(BIG), np.uint64(2**63 + 1)]),
    st.floats(allow_nan=False),
    st.sampled_from([1.0, 1j, np.float32(0.1), np.float16(3), np.int32(2**24 + 1), np.uint8(7)]),
)


@given(st.lists(NUMBERS, max_size=4), st.booleans())
def test_no_number_changes(numbers, as_rows):
    try:
        array = as_values([np.array([n]) for n in numbers] if as_rows else numbers).array
    except (errors.InvalidRequest, errors.UnsupportedDtype):
        assert any(isinstance(n, int | np.integer) and abs(int(n)) > 2**53 for n in numbers)
    else:
        plain = [n.item() if isinstance(n, np.generic) else n for n in numbers]
        assert array.ravel().tolist() == plain


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ([[2**63 + 1], [1]], np.array([[2**63 + 1], [1]], "u8")),
        ((BIG, 1.0), np.array([BIG, 1])),
        ([np.int64([BIG]), np.uint64([1])], np.array([[BIG], [1]])),
        (range(2**63 - 1, 2**63 + 1), np.array([2**63 - 1, 2**63], "u8")),
        (deque([[1, 2.5], np.float32([3, 4])]), np.array([[1, 2.5], [3, 4]])),
        ([2**60, 0.5], np.array([2**60, 0.5])),
        ([BFLOAT16, BFLOAT16], np.stack([BFLOAT16] * 2)),
        (list(BFLOAT16), BFLOAT16),
        ([[], []], np.zeros((2, 0))),
        (bytearray(b"ab"), np.uint8([97, 98])),
    ],
)
def test_what_is_carried(client, name, data, expected):
    assert_same(client.load(name, data).read(), expected)


class Column:
    """As Arrow's and pandas' do, it gives NumPy floats once a value is missing."""

    null_count = 0

    def __init__(self, **facts):
        vars(self).update(facts)

    def __array__(self, dtype=None, copy=None):
        return np.array([1, np.nan])


@pytest.mark.parametrize(
    ("data", "why"),
    [
        ([BIG, 0.5], "would round"),
        ([2**63 + 1, -1], "would round"),
        ([[BIG], [1j]], "would round"),
        ([np.int64([BIG]), np.float32([0.5])], "would round"),
        ([BIG, float("nan")], "would round"),
        ([1, 2**64], "65 bits"),
        ([np.ma.masked_equal([1, 2], 2)], "mask"),
        ([1.0, np.ma.masked], "mask"),
        ([[1, 2], [3]], "ragged"),
        ([[1, 2], 3], "ragged"),
        ([BFLOAT16, np.float16([1, 2])], "mix"),
        ([1, None], "NoneType"),
        ([Decimal("0.1")], "Decimal"),
        (Fraction(1, 3), "Fraction"),
        ({"a": 1}, "dict"),
        (iter([1]), "iterator"),
        (np.longdouble([1]) / 3, "float128|f16"),
        (Column(null_count=1), "missing"),
        (Column(dtype=np.dtype("i8")), "missing"),
        (Column(dtype=np.dtype(object)), "missing"),
    ],
)
def test_what_is_refused(client, name, data, why):
    with pytest.raises(errors.TensorsideError, match=why):
        client.load(name, data)
    with pytest.raises(errors.TensorsideError, match=f"'member'.*({why})"):
        client.load_many({"fine": 1, "member": data}, prefix=name)
    assert client.tensors(name) == []


def test_a_list_that_holds_itself():
    loop = []
    loop.append(loop)
    with pytest.raises(errors.ShapeMismatch):
        as_values(loop)


def test_a_table_keeps_its_integers():
    class Table(dict):
        columns, shape = ("id", "score"), (2, 2)

    table = Table(id=np.array([BIG, 1]), score=np.array([2.0, 3.0]))
    assert as_values(table).array.tolist() == [[BIG, 2], [1, 3]]


def test_a_handle_keeps_the_order_of_its_axes_and_its_scale(client, name):
    array = counting((1, 3, 3, 3))
    first = client.load(name, array, layout="NCHW")
    for copy in (client.load, lambda key, data: client.load_many({key: data}).loaded[0]):
        client.register(name + "2", shape=array.shape, dtype="float32", layout="NHWC")
        assert_same(copy(name + "2", first).read(layout="NCHW"), array)
    steps = client.register(name + "q", shape=[1], dtype="int8", quantization={"scale": 2}, fill=1)
    with pytest.raises(errors.InvalidRequest, match="scale"):
        client.load(name + "3", steps)

"""gather, scatter and reduce through a handle."""

import numpy as np
import pytest

from tensorside_client import errors
from tests.support.api import assert_same, counting
from tests.support.dtypes import DTYPES, random_bits

MAP = counting((2, 3, 4, 5))


@pytest.fixture
def tensor(client, name):
    return client.load(name, MAP, layout="NCHW")


@pytest.mark.parametrize("dtype", DTYPES)
def test_rows_of_every_dtype(client, name, dtype):
    rng = np.random.default_rng(0)
    array, rows = (random_bits(rng, (count, 3), DTYPES[dtype]) for count in (6, 2))
    table = client.load(name, array)
    table.scatter([4, 1], rows)
    array[[4, 1]] = rows
    assert_same(table.gather([1, 0, 4, 1]), array[[1, 0, 4, 1]])
    assert_same(table.gather([]), array[:0])


def test_points_on_named_axes(tensor):
    points = [[3, 4], [0, 1]]
    assert_same(tensor.gather(points, axes="hw", n=1), MAP[1, :, [3, 0], [4, 1]])
    assert_same(tensor.gather(points, axes=(2, 3), n=1, c="1:"), MAP[1, 1:, [3, 0], [4, 1]])
    between = tensor.gather([[0.5, 9]], axes="hw", n=0, interpolate="linear", outside="clamp")
    assert_same(between[0], MAP[0, :, :2, -1].mean(axis=1))
    with pytest.raises(errors.OutOfBounds, match="point 1"):
        tensor.gather([[0, 0], [4, 0]], axes="hw")
    with pytest.raises(errors.InvalidRequest, match="rows or columns"):
        tensor.gather(np.nonzero(np.eye(2)), axes="hw")


def test_a_scatter_converts_only_when_asked_or_given_lists(tensor):
    with pytest.raises(errors.DtypeMismatch, match="cast=True"):
        tensor.scatter([[3, 4]], np.zeros((1, 3)), axes="hw", n=0)
    tensor.scatter([[3, 4]], np.zeros((1, 3)), axes="hw", n=0, cast=True, if_version=1)
    tensor.scatter([[0, 0], [0, 0]], [[1, 2, 3], [4, 5, 6.5]], axes="hw", n=1)
    expected = MAP.copy()
    expected[0, :, 3, 4], expected[1, :, 0, 0] = 0, [4, 5, 6.5]
    assert_same(tensor.read(), expected)
    assert tensor.descriptor["version"] == 3


def test_a_scatter_quantizes(client, name):
    quantization = {"scale": 2, "rounding": "even"}
    tensor = client.register(name, shape=[3], dtype="int8", quantization=quantization, fill=0)
    tensor.scatter([0, 2], [1.0, 3.0], quantize=True)
    assert tensor.gather([0, 2], dequantize=True).tolist() == [0, 4]


def test_reducing(tensor):
    assert_same(tensor.reduce("mean", over="hw"), MAP.mean(axis=(2, 3), dtype=float))
    assert_same(tensor.reduce("argmax", over=1, n=0), MAP[0].argmax(axis=0))
    total = tensor.reduce("sum")
    assert type(total) is np.float64 and total == MAP.sum()

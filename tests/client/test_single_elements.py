"""The short ways to one element mean what the long ways do."""

import numpy as np
import pytest

from tensorside_client import errors

NCHW = np.arange(27, dtype="f4").reshape(1, 3, 3, 3)


def test_positional_coordinates_are_nhwc_in_any_stored_order(client, name):
    tensor = client.load(name, NCHW, layout="NCHW")
    assert tensor.at(0, 1, 2, 0) == tensor.at(1, 2, 0) == NCHW[0, 0, 1, 2]
    assert tensor.at(0, [1, 2], 2, 0).tolist() == NCHW[0, 0, 1:, 2].tolist()


@pytest.mark.parametrize("index", [[0, 1, 2, 0], [[0, 1, 2, 0]]])
def test_positions_with_another_layout_are_refused(client, name, index):
    with pytest.raises(errors.InvalidRequest, match="its own"):
        client.load(name, NCHW, layout="NCHW").at(index=index, layout="NHWC")


@pytest.mark.parametrize("value", [float(2**60 + 256), float(2**63), 2**64 - 1, 3.0])
def test_a_write_stores_what_numpy_would(client, name, value):
    tensor = client.load(name, np.zeros((2, 2), "u8"))
    tensor[1, 1] = value
    assert tensor.at(index=(1, 1)) == int(value)


def test_a_write_follows_a_new_rank(client, name):
    tensor = client.load(name, np.zeros((2, 2)))
    client.load(name, np.zeros((2, 2, 2)), replace=True)
    tensor[1, 1] = 5
    assert tensor[1, 1].tolist() == [5, 5]


def test_a_member_that_is_no_array_is_named(client, name):
    with pytest.raises(errors.UnsupportedDtype, match="'title'"):
        client.load_many({"w": NCHW, "title": "text"}, prefix=name)

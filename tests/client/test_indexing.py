"""Reading and writing through a handle, against NumPy."""

import uuid

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as strategies

from tensorside_client import Client, errors
from tests.support.api import assert_same, counting
from tests.support.dtypes import DTYPES, random_bits, same_number

SHAPES = strategies.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)
POSITIONS = st.integers(-3, 2)
ITEMS = st.one_of(
    POSITIONS,
    st.slices(4),
    st.sampled_from([None, ..., slice(None)]),
    st.lists(POSITIONS, max_size=2),
    strategies.arrays("i1", st.sampled_from([(), (2,), (3, 1)]), elements=POSITIONS),
    strategies.arrays(bool, st.sampled_from([(3,), (4,), (3, 4), (4, 3)])),
)


@pytest.fixture(scope="module")
def twin(server):
    """twin(shape) gives a tensor and an array that hold the same distinct values."""
    prefix = uuid.uuid4().hex
    with Client(server.url) as client:

        def make(shape):
            array = np.arange(np.prod(shape, dtype=int), dtype=np.float32).reshape(shape)
            return client.load(f"{prefix}{shape}", array), array

        yield make
        client.delete_prefix(prefix)


def assert_like_numpy(got, expected):
    assert type(got) is type(expected)
    assert_same(got, expected)


@settings(max_examples=200)
@given(SHAPES, st.data())
def test_basic_indexing_both_ways(twin, shape, data):
    tensor, array = twin(shape)
    key = data.draw(strategies.basic_indices(shape, allow_newaxis=True))
    assert_like_numpy(tensor[key], array[key])
    part = array[key].shape
    spread = data.draw(strategies.broadcastable_shapes(part, max_dims=len(part), max_side=4))
    if np.broadcast_shapes(spread, part) == part:
        array[key] = tensor[key] = -counting(spread, "float64")
        assert_same(tensor.read(), array)


@settings(max_examples=700)
@given(st.sampled_from([(3, 4, 3), (4, 3, 4, 3), (3,), (3, 0, 4)]), st.lists(ITEMS, max_size=4))
def test_any_index_reads_as_in_numpy_or_is_refused_as_there(twin, shape, items):
    (tensor, array), key = twin(shape), tuple(items)
    try:
        expected = array[key]
    except IndexError:
        with pytest.raises((errors.OutOfBounds, errors.InvalidRequest)):
            tensor[key]
    else:
        try:
            found = tensor[key]
        except errors.OutOfBounds:  # NumPy checks no bounds where it picks nothing
            assert not expected.size
        else:
            assert_same(found, expected)


@st.composite
def keys_with_arrays(draw, shape):
    """Only keys that NumPy takes, since few of those that are drawn blindly are."""
    common = draw(st.sampled_from([(2,), (2, 3), (0,), (1,)]))
    items = []
    for length in shape:
        positions = st.integers(-length, length - 1)
        shapes = st.sampled_from([common, common[-1:], (1,)])
        arrays = strategies.arrays("i2", shapes, elements=positions)
        items.append(draw(st.one_of(positions, st.slices(length), arrays, arrays)))
    if draw(st.booleans()):
        items = [slice(None) if isinstance(item, np.ndarray) else item for item in items]
        start = draw(st.integers(0, len(shape) - 1))
        stop = draw(st.integers(start + 1, len(shape)))
        items[start:stop] = [draw(strategies.arrays(bool, shape[start:stop]))]
    if draw(st.booleans()):
        start = draw(st.integers(0, len(items)))
        items[start : start + draw(st.integers(0, 1))] = [...]
    for _ in range(draw(st.integers(0, 2))):
        items.insert(draw(st.integers(0, len(items))), None)
    return tuple(items)


@settings(max_examples=400)
@given(st.sampled_from([(3, 4, 2), (2, 3, 4, 3), (5,), (4, 2)]), st.data())
def test_arrays_and_masks_both_ways(twin, shape, data):
    tensor, array = twin(shape)
    key = data.draw(keys_with_arrays(shape))
    assert_same(tensor[key], array[key])
    part = np.shape(array[key])
    spread = [data.draw(st.sampled_from([length, length, 1])) for length in part]
    values = -counting(spread[data.draw(st.integers(0, len(part))) :], "float64")
    array[key] = tensor[key] = values
    assert_same(tensor.read(), array)


def test_only_the_callers_indexes_are_sent(client, name, monkeypatch):
    table = client.load(name, array := counting((1000, 768), "float16"))
    ids = np.random.default_rng(0).integers(1000, size=(128, 64))
    sizes, stream = [], client.transport.stream

    def counted(method, target, body=None, **options):
        sizes.append(body and body.size)
        return stream(method, target, body, **options)

    monkeypatch.setattr(client.transport, "stream", counted)
    assert_same(table[ids], array[ids])
    assert sizes == [ids.nbytes + 128]


@pytest.mark.parametrize("key", [[-1], np.s_[..., [0]], [False, True], 0])
def test_a_request_built_on_a_shape_does_not_reach_another_tensor(client, name, key, monkeypatch):
    tensor = client.load(name, np.zeros((2, 2)))
    stream = client.transport.stream

    def replaced_meanwhile(method, *arguments, **options):
        if method != "GET":
            Client(client.url).load(name, np.ones((3, 2)), replace=True)
        return stream(method, *arguments, **options)

    monkeypatch.setattr(client.transport, "stream", replaced_meanwhile)
    with pytest.raises(errors.Conflict):
        tensor[key] = 5
    assert (tensor.read() == 1).all()
    if key != 0:
        Client(client.url).load(name, np.zeros((2, 2)), replace=True)
        with pytest.raises(errors.Conflict):
            tensor[key]


@pytest.mark.parametrize("key", [True, np.True_, 1.0, "0", [0.5], (0, False), np.s_[1.5:]])
def test_other_indexes_are_refused(twin, key):
    tensor, _ = twin((3, 4))
    with pytest.raises((IndexError, TypeError)):
        tensor[key]


def test_an_index_of_too_many_points_is_refused_before_it_is_built(client, name):
    tensor = client.register(name, shape=[4, 1 << 30], dtype="int8", strides=[1, 0], fill=3)
    with pytest.raises(errors.TooLarge):
        tensor[np.zeros((1 << 13, 1), int), np.arange(1 << 13)]
    assert tensor[[0, 1], [5, -1]].tolist() == [3, 3]


@pytest.mark.parametrize(
    ("key", "value", "error"),
    [
        (0, 1.5, errors.ValueOutOfRange),
        (0, 300, errors.ValueOutOfRange),
        (0, [1, np.nan, 2], errors.ValueOutOfRange),
        (0, 2**70, errors.UnsupportedDtype),
        (0, [1, 2], errors.ShapeMismatch),
        (0, np.ones((2, 3)), errors.ShapeMismatch),
        (2, 1, errors.OutOfBounds),
        ([0, 1], 1.5, errors.ValueOutOfRange),
        ([0, 1], [[1], [300]], errors.ValueOutOfRange),
        ([0, 1], [1, 2], errors.ShapeMismatch),
        ([0, 2], 1, errors.OutOfBounds),
        ([0, -3], 1, errors.OutOfBounds),
        ((np.uint64([2**64 - 1]), [0]), 1, errors.OutOfBounds),
        (True, 1, errors.OutOfBounds),
    ],
)
def test_a_write_that_cannot_be_exact_changes_nothing(client, name, key, value, error):
    tensor = client.load(name, counting((2, 3), "uint8"))
    with pytest.raises(error):
        tensor[key] = value
    assert tensor.version == 1


def test_wide_integers_in_a_list_are_written_exactly(client, name):
    tensor = client.register(name, shape=[2], dtype="uint64")
    for values in ([2**63 + 1, 1], [2**60 + 1, 1.0]):
        tensor[:] = values
        assert tensor.read().tolist() == values


def test_a_write_does_not_bring_a_deleted_tensor_back(client, name):
    tensor = client.load(name, counting((2,)))
    tensor.delete()
    with pytest.raises(errors.NotFound):
        tensor[...] = 1
    assert name not in client


def test_a_handle_passes_for_an_array(twin):
    tensor, array = twin((2, 3))
    assert (len(tensor), tensor.ndim, np.sum(tensor)) == (2, 2, 15)
    assert_same(np.array(list(tensor)), array)
    assert_same(np.asarray(tensor, np.int8), array.astype(np.int8))
    with pytest.raises(ValueError, match="attach"):
        tensor.__array__(copy=False)  # as np.asarray calls it, from NumPy 2 on
    tensor[0] += 1
    assert tensor[0].tolist() == [1, 2, 3]


@pytest.mark.parametrize("dtype", DTYPES)
def test_at_gives_the_stored_value(client, name, dtype):
    array = random_bits(np.random.default_rng(1), (2, 3, 2, 2), DTYPES[dtype])
    if dtype in ("float32", "complex64", "bfloat16"):
        array.flat[:4] = np.nan, np.inf, -np.inf, -0.0
    tensor = client.load(name, array, layout="NCHW")
    for n, c, h, w in np.ndindex(array.shape):
        assert same_number(tensor.at(n=n, h=h, w=np.uint8(w), c=c), array[n, c, h, w].item())
    n, c, h, w = np.indices(array.shape, sparse=True)
    assert_same(tensor.at(n=n, h=h, w=w, c=c), array)


def test_at_with_arrays(client, name):
    array = counting((2, 3, 4, 5))
    tensor = client.load(name, array, layout="NCHW")
    assert_same(tensor.at(H=[0, 3], w=4, c=np.uint64([1, 2])), array[0, [1, 2], [0, 3], 4])
    assert_same(tensor.at(h=[], w=0, c=0), array[0, 0, [], 0])
    points = np.argwhere(array > 90)
    assert_same(tensor.at(index=points), array[array > 90])
    assert_same(tensor.at(index=points[:4].tolist()), array[array > 90][:4])
    assert tensor.at(index=points[0]) == tensor.at(index=tuple(points[0])) == 91
    for wrong in [{"h": [4]}, {"h": [-1]}, {"h": -1}, {"n": [2]}, {"h": np.uint64([2**64 - 1])}]:
        with pytest.raises(errors.OutOfBounds):
            tensor.at(**{"h": 0, "w": 0, "c": 0} | wrong)
    for wrong in [
        {"h": 0.5},
        {"h": True},
        {"h": None},
        {"d": [0]},
        {"H": [0]},
        {"h": [0] * 3, "w": [0] * 2},
    ]:
        with pytest.raises(errors.InvalidRequest):
            tensor.at(**{"h": 0, "w": 0, "c": 0} | wrong)
    with pytest.raises(errors.InvalidRequest, match="rows or columns"):
        tensor.at(index=np.nonzero(array > 96))


@pytest.mark.parametrize("shape", [(1, 3, 4, 5), (3, 4, 5), (2, 3, 4, 5), (4, 5)])
@pytest.mark.parametrize("layout", ["NCHW", "hwc", None])
@pytest.mark.parametrize("n", [0, 1])
def test_arrays_name_axes_by_the_same_rules_as_numbers(twin, shape, layout, n):
    tensor, _ = twin(shape)

    def outcome(h):
        try:
            return np.ravel(tensor.at(n=n, h=h, w=2, c=0, layout=layout)).tolist()
        except errors.TensorsideError as error:
            return error.code

    assert outcome([1]) == outcome(1)


def test_a_handle_follows_its_name_to_another_layout(client, name):
    array = counting((1, 3, 3, 3))
    stale = [client.load(name, array, layout="NHWC") for _ in range(2)]
    client.delete(name)
    client.load(name, array := counting((1, 3, 3, 4), "int16"), layout="NCHW")
    assert_same(stale[0].at(h=[0], w=1, c=2), array[0, 2, [0], 1])
    assert_same(stale[1][0, 0, 0, [3, -1]], array[0, 0, 0, [3, -1]])

"""Every kind of read, beside NumPy's indexing."""

import mmap

import numpy as np
import pytest

from core import Quantization, Reader, Selection, TensorError, View, define, sub_tensor
from tests.support import arrays
from tests.support.api import assert_same, counting
from tests.support.dtypes import same_number


@pytest.mark.parametrize("seed", range(8))
def test_points_batches_and_slices_of_any_tensor(seed):
    rng = np.random.default_rng(seed)
    for _ in range(100):
        dtype, shape = arrays.random_dtype(rng), arrays.random_shape(rng, range(1, 6))
        layout = arrays.random_layout(rng, len(shape))
        info, buffer, twin, _ = arrays.random_tensor(rng, dtype, shape, layout)
        reader = Reader(info, buffer)

        points = rng.integers(shape, size=(9, len(shape))).astype(rng.choice(["i8", "u1", ">i4"]))
        by_name = dict(zip(layout.lower(), points[0], strict=True))
        assert same_number(reader.at(**by_name), twin.item(*points[0].tolist()))
        assert_same(reader.gather(points, range(len(shape))), twin[tuple(points.T)])

        index = arrays.random_index(rng, shape)
        assert_same(reader.select(Selection(index=index)).array(), twin[(*index, ...)])
        named = Selection(dict(zip(layout.lower(), index, strict=True)))
        order = rng.permutation(len(shape))
        turned = twin.transpose(order)[(*[index[axis] for axis in order], ...)]
        assert_same(reader.select(named, "".join(layout[axis] for axis in order)).array(), turned)


@pytest.mark.parametrize("seed", range(4))
def test_explicit_strides_read_as_numpy_reads_them(seed):
    rng = np.random.default_rng(seed)
    for _ in range(100):
        shape = arrays.random_shape(rng, range(1, 5))
        strides, offset = (2 * rng.integers(0, 30, len(shape))).tolist(), 2 * int(rng.integers(5))
        info = define("uint16", shape, strides=strides, offset=offset)
        items = np.arange(info.size_bytes // 2, dtype="u2")
        twin = np.ndarray(shape, "u2", items, offset, strides)
        assert_same(Reader(info, items).array(), twin)
        assert info.contiguous == twin.flags.c_contiguous
        assert info.may_overlap or len(np.unique(twin)) == twin.size


def test_positional_coordinates_are_nhwc_in_any_stored_order():
    nchw = counting((2, 3, 4, 5))
    reader = arrays.reader_of(nchw, "NCHW")
    for n, c, h, w in np.ndindex(nchw.shape):
        assert reader.at(n, h, w, c) == nchw[n, c, h, w]
    assert reader.at(3, 4, 2) == nchw[0, 2, 3, 4]
    assert arrays.reader_of(nchw[1], "CHW").at(3, 4, 2) == nchw[1, 2, 3, 4]


@pytest.mark.parametrize("c", [-1, 5, 2**63, 2**70])
def test_a_coordinate_outside_is_named(c):
    reader = arrays.reader_of(counting((2, 3, 4, 5)), "NHWC")
    assert reader.at(0, 0, 0, 1) == reader.at(0, 0, 0, 1) == 2
    with pytest.raises(TensorError, match=f"c={c} is outside .* from 0 to 4"):
        reader.at(0, 0, 0, c)


@pytest.mark.parametrize("wrong", [np.int8(-1), np.int64(-(2**63)), np.uint64(2**64 - 1), 300])
def test_one_point_outside_refuses_the_batch(wrong):
    points = np.zeros((20_000, 2), np.asarray(wrong).dtype)
    points[-1, 1] = wrong
    with pytest.raises(TensorError, match=f"={wrong} is outside"):
        arrays.reader_of(counting((2, 300))).gather(points, (0, 1))


def test_an_element_past_4_gib():
    info = define("float32", (5, 1024, 1024, 256))
    buffer = mmap.mmap(-1, info.size_bytes, mmap.MAP_PRIVATE)
    View(sub_tensor(info, (4, 1000, 0, 0), (1, 24, 1024, 256)), buffer).set(23, 7, 9, value=2.5)
    assert np.frombuffer(buffer, "f4").reshape(info.shape)[4, 1023, 7, 9] == 2.5
    reader = Reader(info, buffer)
    found = reader.gather(np.array([[4, 1023, 7, 9]], "i2"), "nhwc")
    assert reader.at(4, 1023, 7, 9) == found[0] == 2.5


def test_a_view_writes_one_element_and_refuses_what_would_not_survive():
    array = np.zeros((3, 4, 5), "u1")
    view = View(define("uint8", array.shape), array)
    view.set(2, 3, 4, value=255)
    with pytest.raises(TensorError, match="256"):
        view.set(h=0, w=0, c=0, value=256)
    assert array[2, 3, 4] == array.sum() == 255


def test_a_dequantizing_view_reads_back_what_it_wrote():
    array, quantization = np.zeros((1, 1, 2), "i1"), Quantization.of([1.0, 0.5], [0, 3], axis=2)
    view = View(define("int8", array.shape, quantization=quantization), array, dequantize=True)
    view.set(0, 0, 1, value=2.0)
    assert (view.at(0, 0, 1), array[0, 0, 1]) == (2.0, 7)


def test_a_part_keeps_its_own_channels_of_the_quantization():
    rng = np.random.default_rng(0)
    stored = arrays.random_bits(rng, (4, 6, 5), "i1")
    scales, zero_points = rng.uniform(0.1, 2, 6), rng.integers(-9, 9, 6)
    real = (stored - zero_points[:, None]).astype("f4") * scales[:, None].astype("f4")
    reader = arrays.reader_of(stored, "HCW", Quantization.of(scales, zero_points, 1)).dequantized()
    for _ in range(200):
        index = arrays.random_index(rng, stored.shape)
        assert_same(reader.select(Selection(index=index)).array(), real[(*index, ...)])
    assert_same(reader.select(Selection(), "WHC").array(), real.transpose(2, 0, 1))
    assert reader.over(sub_tensor(reader.info, (1, 2, 0), (2, 3, 5))).at(1, 4, 2) == real[2, 4, 4]


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"strides": (16, 4), "size": 24}, "out_of_bounds"),
        ({"strides": (-12, 4)}, "invalid_request"),
        ({"strides": (12, 3)}, "invalid_request"),
        ({"strides": (12,)}, "invalid_request"),
        ({"strides": (2**63, 4)}, "too_large"),
        ({"padding": [[0, 1], [-1, 0]]}, "invalid_request"),
        ({"padding": "auto", "offset": 4}, "invalid_request"),
        ({"layout": "HWC"}, "invalid_request"),
        ({"quantization": Quantization.of(0.5)}, "invalid_request"),
    ],
)
def test_impossible_tensors_are_refused(fields, code):
    with pytest.raises(TensorError) as caught:
        define("float32", (2, 3), **fields)
    assert caught.value.code == code


def test_a_buffer_too_short_for_the_tensor_is_refused():
    with pytest.raises(TensorError, match="24 bytes; got 23"):
        Reader(define("float32", (2, 3)), bytes(23))


def test_buffers_that_cannot_serve_are_refused():
    info = define("float32", (1, 2, 3))
    with pytest.raises(TensorError, match="cannot be written"):
        View(info, bytes(24)).set(0, 0, 0, value=1)
    with pytest.raises(TensorError, match="C order"):
        Reader(info, np.zeros((2, 3), "f4", order="F"))

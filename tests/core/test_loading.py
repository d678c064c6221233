"""Every kind of load, beside what NumPy does with the same bytes."""

import io

import numpy as np
import pytest

from core import NumPyBinLoader, Quantization, Reader, Selection, TensorError, define
from core.dtypes import BFLOAT16, SMALL_FLOATS
from core.formats.npy import open_npy
from core.formats.stream import Stream
from core.limits import Limits
from core.loader import LoadOptions, plan_load
from tests.support import arrays
from tests.support.api import assert_same, counting, npy


class Dribble(io.BytesIO):
    """Gives a few bytes at a time, as a socket may."""

    def __init__(self, data, sizes):
        super().__init__(data)
        self._sizes = iter(sizes)

    def readinto(self, buffer):
        return super().readinto(buffer[: next(self._sizes, len(buffer))])


def load(info, buffer, data, sizes=(), **options):
    file = open_npy(Stream(Dribble(data, sizes)), Limits())
    payload = plan_load(file, info, LoadOptions(**options))
    payload.into(payload.target.view(buffer))


def saved_somehow(rng, array):
    if rng.random() < 0.5 and array.dtype not in SMALL_FLOATS:
        array = array.byteswap().view(array.dtype.newbyteorder(">"))
    array = array.copy(order=rng.choice(["C", "F"]))
    return npy(array, [(1, 0), (2, 0), (3, 0)][rng.integers(3)])


@pytest.mark.parametrize("seed", range(12))
def test_any_load_changes_just_the_bytes_that_numpy_would(seed):
    rng = np.random.default_rng(seed)
    for _ in range(100):
        dtype, shape = arrays.random_dtype(rng), arrays.random_shape(rng)
        layout = arrays.random_layout(rng, len(shape))
        info, buffer, twin, twin_buffer = arrays.random_tensor(rng, dtype, shape, layout)
        index = arrays.random_index(rng, shape) if rng.random() < 0.5 else ()
        part = twin[(*index, ...)]
        part[...] = values = arrays.random_bits(rng, part.shape, dtype)
        file_layout = None
        if part.ndim and rng.random() < 0.6:
            picked = [layout[axis] for axis, item in enumerate(index) if isinstance(item, int)]
            remaining = [letter for letter in layout if letter not in picked]
            order = rng.permutation(part.ndim)
            values, file_layout = values.transpose(order), "".join(remaining[at] for at in order)
        values = values.reshape((1,) * rng.integers(3) + values.shape)

        sizes = rng.integers(1, 40, 30).tolist()
        selection = Selection(index=index or None)
        load(
            info, buffer, saved_somehow(rng, values), sizes, selection=selection, layout=file_layout
        )

        assert buffer == twin_buffer.tobytes()
        assert_same(Reader(info, buffer).array(), twin)


@pytest.mark.parametrize("file_dtype", ["<f4", ">f4", "<f8", "<f2", "u1"])
@pytest.mark.parametrize("shape", [(2, 3, 301, 257), (3, 530, 13, 17), (1, 37, 130, 70)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_loads_of_many_blocks(file_dtype, shape, order):
    nchw = np.random.default_rng(0).uniform(0, 250, shape).astype(file_dtype, order=order)
    expected, padding = nchw.transpose(0, 2, 3, 1).astype("f4"), [[0, 0], [1, 2], [3, 0], [0, 1]]
    info = define("float32", expected.shape, padding=padding)
    buffer = bytearray(info.size_bytes)
    load(info, buffer, npy(nchw), layout="NCHW", cast=True)
    assert buffer == np.pad(expected, padding).tobytes()


def test_a_body_split_at_any_byte():
    array = counting((2, 3, 2), ">i2")
    info, data = define("int16", array.shape, padding="auto"), npy(array)
    for at in range(1, len(data)):
        buffer = bytearray(info.size_bytes)
        load(info, buffer, data, [1] * at)
        assert_same(Reader(info, buffer).array(), array)


def test_a_body_cut_at_any_byte_is_a_bad_file():
    data, info = npy(counting((5,))), define("float32", (5,))
    for wrong in [data[:length] for length in range(len(data))] + [data + b"\0"]:
        with pytest.raises(TensorError) as caught:
            load(info, bytearray(20), wrong)
        assert caught.value.code == "bad_file"


@pytest.mark.parametrize(
    ("file", "options", "code", "words"),
    [
        (counting((1, 4, 2, 3)), {}, "shape_mismatch", "fits with layout=NCHW"),
        (counting((6, 4)), {}, "rank_mismatch", "(6, 4)"),
        (counting((2, 3, 4, 1)), {}, "shape_mismatch", "(1, 2, 3, 4)"),
        (counting((2, 3, 4), "f8"), {}, "dtype_mismatch", "cast=True"),
        (counting((2, 3, 4), BFLOAT16), {}, "dtype_mismatch", "bfloat16"),
        (counting((2, 3, 4)), {"layout": "HW"}, "rank_mismatch", "layout=HW"),
        (counting((2, 3, 4)), {"layout": "HHC"}, "invalid_request", "distinct letter"),
        (counting((2, 3, 4)), {"quantize": True}, "invalid_request", "quantization"),
        (np.full((2, 3, 4), 1e300), {"cast": True}, "value_out_of_range", "1e+300"),
        (np.full((2, 3, 4), "text"), {}, "unsupported_dtype", "no numbers"),
    ],
)
def test_a_refused_file_changes_nothing(tmp_path, file, options, code, words):
    np.save(tmp_path / "a.npy", file)
    info = define("float32", (1, 2, 3, 4))
    buffer = bytearray(b"\7" * info.size_bytes)
    with pytest.raises(TensorError) as caught:
        NumPyBinLoader(tmp_path / "a.npy").fill_tensor(info, buffer, **options)
    assert caught.value.code == code
    assert words in caught.value.detail
    assert set(buffer) == {7}


def test_a_value_refused_late_in_a_large_file_changes_nothing(tmp_path):
    np.save(tmp_path / "a.npy", np.append(np.ones(300_000), 0.5))
    info = define("int8", (300_001,))
    buffer = bytearray(info.size_bytes)
    with pytest.raises(TensorError, match="fraction"):
        NumPyBinLoader(tmp_path / "a.npy").fill_tensor(info, buffer, cast=True)
    assert not any(buffer)


def test_a_broadcast_tensor_is_not_loaded(tmp_path):
    np.save(tmp_path / "a.npy", counting((2, 3)))
    info = define("float32", (2, 3), strides=(0, 4))
    with pytest.raises(TensorError, match="overlap"):
        NumPyBinLoader(tmp_path / "a.npy").fill_tensor(info, bytearray(12))


@pytest.mark.parametrize("order", ["C", "F"])
def test_each_channel_is_quantized_with_its_own_scale_in_any_file_order(tmp_path, order):
    scales, zero_points = np.array([0.5, 0.25, 2.0]), np.array([-3, 0, 9])
    steps = np.random.default_rng(0).integers(-100, 100, (2, 230, 310, 3))
    real = ((steps - zero_points) * scales).astype("f4")
    np.save(tmp_path / "a.npy", real.transpose(0, 3, 1, 2).copy(order))
    info = define("int8", steps.shape, quantization=Quantization.of(scales, zero_points, axis=-1))
    buffer = bytearray(info.size_bytes)
    NumPyBinLoader(tmp_path / "a.npy").fill_tensor(info, buffer, layout="nchw", quantize=True)
    assert_same(Reader(info, buffer).array(), steps.astype("i1"))
    assert_same(Reader(info, buffer, dequantize=True).array(), real)

"""Headers, archives and selections: whatever comes, NumPy's answer or a clear refusal."""

import io
import re
import warnings

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from core import Selection, TensorError
from core.dtypes import DTYPES, SMALL_FLOATS
from core.formats.member import Member
from core.formats.npy import npy_header, open_npy
from core.formats.npz import npz_members
from core.formats.safetensors import safetensors_members
from core.formats.stream import Stream
from core.limits import Limits
from core.selection import parse_index
from tests.support import arrays
from tests.support.api import assert_same, counting, npy, npz

ELEMENTS = counting((2, 3), "<i2").tobytes()


def contents(file):
    Limits(tensor_bytes=1 << 20).check_tensor(file.shape, file.dtype.itemsize)
    stored = file.read_all(np.empty)
    return stored.T if file.fortran_order else stored


def loadable(member):
    if not isinstance(member, Member):
        raise TensorError(member.detail)
    return member


def read(data):
    return contents(open_npy(Stream.of(data), Limits()))


def with_header(text):
    return b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text.encode() + ELEMENTS


def numpy_reads(data):
    with warnings.catch_warnings(action="ignore"):
        return np.load(io.BytesIO(data))


def damaged(rng, data, within):
    data = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        at = rng.integers(min(within, len(data)))
        new = rng.choice(list(b"\0\xff 0129-(),:'\"{}[]<>|LfiuVT"), rng.choice([0, 1, 1, 1, 2]))
        data[at : at + 1] = new.tolist()
    return bytes(data)


@pytest.mark.parametrize(
    "text",
    [
        "{'descr':'<i2','fortran_order':False,'shape':(2,3)}",
        '{"shape": (2, 3,), "fortran_order": True, "descr": ">i2"}   \n',
        "{'descr': '<i2', 'fortran_order': False, 'shape': (2L, 3L), }\n",
        "{u'descr': u'int16', u'fortran_order': False, u'shape': (0x6,)}\n",
        "{'descr': 'h',\n 'fortran_order': False,\n 'shape': (1, 6)} # a comment\n",
        "{'descr': '=u1', 'fortran_order': False, 'shape': (12,)}",
    ],
)
def test_any_spelling_of_a_header_that_numpy_reads(text):
    got, expected = read(with_header(text)), numpy_reads(with_header(text))
    assert (got.dtype, got.tolist()) == (expected.dtype, expected.tolist())


@pytest.mark.parametrize(
    "shape", ["(-1, True)", "(True, 6)", "[2, 3]", "(2.0, 3)", "6", "(" * 5000, "(__import__,)"]
)
def test_a_shape_that_is_no_tuple_of_lengths(shape):
    with pytest.raises(TensorError) as caught:
        read(with_header(f"{{'descr': '<i2', 'fortran_order': False, 'shape': {shape}}}"))
    assert caught.value.code == "bad_file"


def test_a_long_header_is_refused_before_it_is_read():
    stream = Stream.of(b"\x93NUMPY\2\0\xff\xff\xff\xff" + bytes(1000))
    with pytest.raises(TensorError, match="header"):
        open_npy(stream, Limits())
    assert stream.position == 12


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=str)
@pytest.mark.parametrize("shape", [(), (0,), (3,), (2, 1, 3), (1,) * 32])
def test_numpy_reads_our_headers(dtype, shape):
    array = arrays.random_bits(np.random.default_rng(0), shape, dtype)
    loaded = numpy_reads(npy_header(dtype, shape) + array.tobytes())
    assert_same(loaded.view(dtype) if dtype in SMALL_FLOATS else loaded, array)


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_header_gives_numpy_s_array_or_a_refusal():
    rng, sound, accepted = np.random.default_rng(0), npy(counting((2, 3), "<i2")), 0
    for _ in range(10_000):
        try:
            got = read(data := damaged(rng, sound, 75))
        except TensorError:
            continue
        expected, accepted = numpy_reads(data), accepted + 1
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        assert got.tobytes() == expected.tobytes()
    assert accepted > 50


@pytest.mark.parametrize("compressed", [False, True])
def test_a_damaged_npz_never_gives_other_values(compressed):
    rng, array = np.random.default_rng(0), counting((4, 5))
    sound, refused = npz(compressed, a=array, b=array), 0
    for _ in range(2000):
        try:
            for member in npz_members(memoryview(damaged(rng, sound, len(sound))), Limits()):
                if isinstance(member, Member):
                    assert_same(contents(member.file), array)
        except TensorError:
            refused += 1
    assert refused > 1000


def test_a_damaged_safetensors_header_gives_its_own_reader_s_arrays_or_a_refusal():
    rng, accepted = np.random.default_rng(0), 0
    sound = safetensors.numpy.save({"a": counting((2, 3)), "b": counting((4,), "i2")})
    for _ in range(5000):
        data = damaged(rng, sound, len(sound) - 32)
        if data[8:9] != b"{":  # such a body is not taken for a .safetensors file
            continue
        try:
            members = safetensors_members(Stream.of(data), Limits())
            got = {member.name: contents(member.file) for member in map(loadable, members)}
        except TensorError:
            continue
        expected, accepted = safetensors.numpy.load(data), accepted + 1
        assert got.keys() == expected.keys()
        for name in got:
            assert_same(got[name], expected[name])
    assert accepted > 20


TOKENS = ["0", "1", "2", "-1", "-3", "7", "9" * 30, ":", ":", ",", ",", "...", " ", "-", "x", "٣"]


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(TOKENS), min_size=1, max_size=8).map("".join))
def test_an_index_means_what_it_means_to_numpy_or_is_refused(text):
    array = counting((3, 4, 2))
    try:
        got = arrays.reader_of(array).select(Selection(index=parse_index(text))).array()
    except TensorError as error:
        assert error.code in ("invalid_request", "out_of_bounds")
        return
    python = "".join(str(int(part)) if part.isdigit() else part for part in _runs(text))
    assert_same(got, eval(f"array[{python}]"))


def _runs(text):
    """Python refuses the leading zeros of 007."""
    return re.split(r"([0-9]+)", text)

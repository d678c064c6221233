"""Files as desktop tools and other programs write them: the same arrays, or the true cause."""

import io
import json
import stat
import zipfile

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from core import TensorError
from core.errors import BytesDropped
from core.formats.checkpoint import find_checkpoint
from core.formats.member import Member
from core.formats.natural_order import natural_key
from core.formats.npy import open_npy
from core.formats.npz import npz_members
from core.formats.safetensors import safetensors_members
from core.formats.stream import Stream
from core.limits import Limits
from tests.support.api import assert_same, counting, npy, npz
from tests.support.archives import raw_safetensors, zipped

ARRAY = counting((2, 3))
NPY = npy(ARRAY)
RESOURCE_FORK = b"\0\5\x16\7\0\2\0\0Mac OS X"


def sorted_out(members):
    """The arrays in their order, and why each other member was skipped."""
    arrays, skipped = [], {}
    for member in members:
        if isinstance(member, Member):
            arrays.append((member.position, member.name, member.file.read_all(np.empty)))
        else:
            skipped[member.name] = member.detail
    return {name: array for _, name, array in sorted(arrays, key=lambda item: item[0])}, skipped


def unzip(data):
    return sorted_out(npz_members(memoryview(data), Limits()))


def unpack(data, **limits):
    return sorted_out(safetensors_members(Stream.of(data), Limits(**limits)))


def entry(path, **fields):
    info = zipfile.ZipInfo(path, (2026, 1, 2, 3, 4, 6))
    for field, value in fields.items():
        setattr(info, field, value)
    return info


def with_raw_name(name):
    """With no flag that says how the name is encoded."""
    return zipped({"?" * len(name): NPY}).replace(b"?" * len(name), name)


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("__MACOSX/run/._a.npy", RESOURCE_FORK),
        ("outer/__MACOSX/a.npy", RESOURCE_FORK),
        ("run/._a.npy", RESOURCE_FORK),
        ("run/.DS_Store", b"\0\0\0\1Bud1"),
        ("run/Thumbs.db", b""),
        ("run/Icon\r", b""),
        ("run/data.pkl", b"\x80\x04N."),
        ("run/more.npz", npz(b=ARRAY)),
        (entry("run/notes.txt", compress_type=zipfile.ZIP_LZMA), b"text"),
        (entry("run/latest", external_attr=stat.S_IFLNK << 16), b"a.npy"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_a_stray_file_is_skipped(path, content):
    arrays, skipped = unzip(zipped({"run/": b"", path: content, "run/a.npy": NPY}))
    assert (list(arrays), list(skipped)) == (["run/a"], [getattr(path, "filename", path)])
    assert_same(arrays["run/a"], ARRAY)


@pytest.mark.parametrize(
    ("written", "name"),
    [
        (b"run\\a.npy", "run/a"),
        (b"./a.npy", "a"),
        (b"A.NPY", "A"),
        ("größe.npy".encode(), "größe"),
        ("größe.npy".encode("cp437"), "größe"),
        ("gro\u0308ße.npy".encode(), "größe"),
        ("卷积.npy".encode(), "卷积"),
    ],
)
def test_a_name_is_what_its_owner_would_type(written, name):
    assert list(unzip(with_raw_name(written))[0]) == [name]


def test_the_keys_of_savez_stay_as_they_are():
    keys = ["b\\c", "._a", "gro\u0308ße", "./x", "a.npy", "layer10", "layer2"]
    assert list(unzip(npz(**dict.fromkeys(keys, ARRAY)))[0]) == keys


def test_a_packed_folder_comes_in_natural_order_and_any_other_zip_in_its_own():
    files = {f"run/layer{number}.npy": NPY for number in (10, 1, 2)}
    assert list(unzip(zipped(files))[0]) == ["run/layer10", "run/layer1", "run/layer2"]
    assert list(unzip(zipped({"run/": b""} | files))[0]) == [f"run/layer{n}" for n in (1, 2, 10)]


def test_a_zip_that_was_written_to_a_pipe():
    class Pipe(io.BytesIO):
        def seek(self, *_):
            raise OSError

    with zipfile.ZipFile(out := Pipe(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", NPY)
        archive.comment = b"from a desktop"
    for marker in (b"", b"PK00", b"PK\7\x08"):
        assert_same(unzip(marker + out.getvalue())[0]["a"], ARRAY)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (zipped({"a.npy": NPY}, zipfile.ZIP_LZMA), "LZMA"),
        (zipped({entry("a.npy", external_attr=stat.S_IFLNK << 16): b"b.npy"}), "symbolic link"),
        (zipped({"a.npy": NPY}).replace(b"\x14\0\0\0\0\0", b"\x14\0\1\0\0\0"), "password"),
        (zipped({"a.npy": b""}), "is empty$"),
        (zipped({"a.npy": b"version https://git-lfs.github.com/spec/v1"}), "git lfs pull"),
        (zipped({"model/data.pkl": b"x", "model/data/0": b"x"}), "PyTorch"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_member_that_cannot_be_read_says_why(data, cause):
    with pytest.raises(TensorError, match=cause) as caught:
        unzip(data)
    assert type(caught.value).__name__ == "BadFile"  # its subclasses get advice on curl


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        ("F8_E8M0", ml_dtypes.float8_e8m0fnu),
        ("F8_E4M3FNUZ", ml_dtypes.float8_e4m3fnuz),
        ("F8_E5M2FNUZ", ml_dtypes.float8_e5m2fnuz),
    ],
)
def test_the_other_one_byte_floats(kind, dtype):
    arrays, _ = unpack(raw_safetensors({"a": (kind, [256], bytes(range(256)))}))
    assert_same(arrays["a"], np.arange(256, dtype="u1").view(dtype))


@pytest.mark.parametrize("kind", ["F4", "F6_E2M3", "OF_NEXT_YEAR"])
def test_a_member_of_another_dtype_is_skipped(kind):
    members = {"a": ("U8", [1], b"\1"), "b": (kind, [4], b"\xff\xff"), "c": ("U8", [1], b"\3")}
    arrays, skipped = unpack(raw_safetensors(members))
    assert {name: array.tolist() for name, array in arrays.items()} == {"a": [1], "c": [3]}
    assert kind in skipped["b"]


def test_the_header_s_limit_is_stated():
    data = raw_safetensors({"a": ("U8", [1], b"\1")}, {"config": "x" * (20 << 20)})
    assert list(unpack(data)[0]) == ["a"]
    with pytest.raises(TensorError, match="limit of 1,000"):
        unpack(data, safetensors_header_bytes=1000)


def test_another_program_s_safetensors_come_in_natural_order():
    names = [f"layer{block}.{part}" for block in range(12) for part in ("1", "10", "bias")]
    data = raw_safetensors({name: ("U8", [1], b"\1") for name in sorted(names)})
    assert list(unpack(data)[0]) == names


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 10**30), st.integers(0, 120))))
def test_numbers_in_names_sort_as_numbers(parts):
    names = {"{}{}/x{:03}".format(*part): part for part in parts}
    assert sorted(names, key=natural_key) == sorted(names, key=names.get)


@pytest.mark.parametrize(
    "text",
    [
        "{",
        "[]",
        json.dumps({"version": 2, "tensors": []}),
        *(
            json.dumps({"version": 1, "tensors": [{"name": "a", **fields}]})
            for fields in (
                {"name": 1},
                {"layout": "NN"},
                {"layout": 1},
                {"quantization": []},
                {"quantization": {"scale": "1"}},
                {"quantization": {"scale": [1], "axis": 0.5}},
                {"quantization": {"scale": 1, "rounding": []}},
            )
        ),
    ],
)
def test_damaged_metadata_of_a_run_is_refused(text):
    with pytest.raises(TensorError, match="__metadata__"):
        unpack(raw_safetensors({"a": ("U8", [1], b"\1")}, {"tensorside": text}))


def test_a_numpy_scalar_in_a_shape_is_its_number():
    header = {"descr": "<f4", "fortran_order": False, "shape": (np.int64(2), np.uint8(3))}
    np.lib.format.write_array_header_1_0(out := io.BytesIO(), header)
    file = open_npy(Stream.of(out.getvalue() + ARRAY.tobytes()), Limits())
    assert_same(file.read_all(np.empty), ARRAY)


@pytest.mark.parametrize(
    ("data", "blames_the_transfer"),
    [
        (NPY.replace(b"\0", b""), True),
        (NPY.replace(b"\n", b""), True),
        (NPY.replace(b"(2, 3)", b"(2,,3)"), False),
        (NPY.replace(b"NUMPY\1", b"NUMPY\4"), False),
        (NPY[:6], False),
        (NPY[:30], False),
    ],
    ids=["no zeros", "no line end", "bad shape", "version 4", "no version", "cut short"],
)
def test_only_dropped_bytes_are_blamed_on_the_transfer(data, blames_the_transfer):
    with pytest.raises(TensorError) as caught:
        open_npy(Stream.of(data), Limits())
    assert isinstance(caught.value, BytesDropped) == blames_the_transfer


def test_complex128_loads_though_the_format_lacks_it():
    array = np.array([1 + 2j, -3j])
    assert_same(unpack(raw_safetensors({"a": ("C128", [2], array.tobytes())}))[0]["a"], array)


@pytest.mark.parametrize(
    ("files", "found"),
    [
        ("config.json model.safetensors model.fp16.safetensors", "model.safetensors"),
        ("consolidated.safetensors model.safetensors.index.json", "model.safetensors.index.json"),
        ("model-00001-of-00002.safetensors", "model.safetensors.index.json"),
        ("a.safetensors.index.json a-1-of-1.safetensors b.safetensors", "a.safetensors.index.json"),
        ("net.safetensors ._net.safetensors", "net.safetensors"),
        ("a.safetensors b.safetensors", None),
        ("pytorch_model.bin pytorch_model.bin.index.json", None),
    ],
)
def test_which_file_stands_for_a_checkpoint(files, found):
    assert find_checkpoint(files.split()) == found

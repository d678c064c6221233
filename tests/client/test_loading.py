import io
import json
import os
import threading
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from tensorside_client import Client, errors
from tests.support.api import assert_same, counting, fetch, npy
from tests.support.dtypes import DTYPES, random_bits
from tests.support.server import wait_until

FORMS = {
    "dense": lambda a: a,
    "fortran": np.asfortranarray,
    "strided": lambda a: a.transpose(1, 0, 2)[::-1, :, ::2],
    "broadcast": lambda a: np.broadcast_to(a[0, :, :1], (3, 4, 2)),
    "scalar": lambda a: a[0, 0, 0],
    "empty": lambda a: a[:, :0],
}


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_array_goes_up_and_down_bit_for_bit(client, http, name, dtype, tmp_path):
    for form, make in FORMS.items():
        array = make(random_bits(np.random.default_rng(0), (3, 4, 5), DTYPES[dtype]))
        tensor = client.load(name + form, array)
        assert (tensor.shape, tensor.dtype, tensor.size) == (array.shape, array.dtype, array.size)
        assert_same(fetch(http, name + form), array)
        assert_same(np.asarray(tensor), array)
        tensor.save(tmp_path / "saved.npy")
        assert_same(np.load(tmp_path / "saved.npy").view(array.dtype), array)


def test_byte_order_and_lists(client, name):
    assert_same(client.load(name, counting((2, 3), ">i4")).read(), counting((2, 3), "<i4"))
    assert_same(client.load(name + "list", [[1.5, 2]]).read(), np.array([[1.5, 2]]))


@pytest.mark.parametrize(
    "view",
    [np.s_[...], np.s_[:, ::-1], np.s_[:1, :, ::2], np.s_[::-1, 0, 0]],
    ids=["dense", "reversed", "one long row", "column"],
)
def test_large_arrays_are_not_copied(client, name, view):
    array = np.arange(1 << 23, dtype=np.float32).reshape(2, 2048, 2048)[view]
    client.load(name, array)
    tracemalloc.start()
    tensor = client.load(name, array)
    sending = tracemalloc.get_traced_memory()[1]
    found = tensor.read()
    receiving = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sending < 4 << 20
    assert receiving < array.nbytes + (4 << 20)
    assert np.array_equal(found, array)
    tensor.delete()


@pytest.mark.parametrize(
    "array",
    [
        np.ones(2, ml_dtypes.float8_e4m3b11fnuz),
        np.ones(2, ml_dtypes.int4),
        np.array(["a", "b"]),
        np.array([1, None]),
        np.zeros(2, [("x", "u1")]),
    ],
    ids=lambda array: str(array.dtype),
)
def test_a_type_that_could_be_taken_for_another_is_refused(client, name, array):
    tensor = client.register(name, shape=[2], dtype="float8_e4m3fn")
    with pytest.raises(errors.UnsupportedDtype):
        client.load(name, array, cast=True)
    assert tensor.version == 0


def test_small_floats_keep_their_meaning(client, name):
    e5m2 = np.array([1.5, -3], ml_dtypes.float8_e5m2)
    tensor = client.register(name, shape=[2], dtype=ml_dtypes.float8_e4m3fn)
    with pytest.raises(errors.DtypeMismatch):
        client.load(name, e5m2)
    with pytest.raises(errors.InvalidRequest, match="holds float8_e5m2"):
        client.load(name, e5m2, dtype="float8_e4m3fn")
    client.load(name, e5m2, cast=True)
    assert tensor.read().tolist() == [1.5, -3]
    assert_same(client.load(name + "void", e5m2.view("V1"), dtype="float8_e5m2").read(), e5m2)


def test_a_mask_is_not_dropped(client, name):
    with pytest.raises(errors.InvalidRequest, match="mask"):
        client.load(name, np.ma.masked_equal([1, 2], 2))


def test_paths_open_files_and_pipes(client, name, tmp_path):
    array, path = counting((300, 1000)), tmp_path / "a.npy"
    np.save(path, array)
    reports = []
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[npy(array)], daemon=True).start()
    for version, data in enumerate([io.BytesIO(npy(array)), pipe, str(path), path], 1):
        tensor = client.load(name, data, progress=lambda *report: reports.append(report))
        assert tensor.descriptor["version"] == version
        assert_same(tensor.read(), array)
    assert reports[-1] == (path.stat().st_size,) * 2
    with pytest.raises(FileNotFoundError):
        client.load(name, tmp_path / "missing.npy")


@pytest.mark.parametrize("size", [1000, 1 << 23])
def test_a_file_that_changes_on_the_way_is_not_loaded(client, name, tmp_path, size):
    np.save(path := tmp_path / "a.npy", np.ones(1 << 20, np.float32))
    with pytest.raises(OSError, match="changed while"):
        client.load(name, path, progress=lambda *_: os.truncate(path, size))
    assert name not in client


def test_options_reach_the_service(client, name):
    array = counting((1, 2, 3, 4))
    quantization = {"scale": np.float32(0.5), "zero_point": 1}
    tensor = client.register(name, shape=(1, 3, 4, 2), dtype=np.uint8, quantization=quantization)
    client.load(name, array, layout="NCHW", quantize=True, if_version=0)
    assert_same(tensor.read(layout="NCHW", dequantize=True), array)
    with pytest.raises(errors.Conflict):
        client.load(name, array, layout="NCHW", quantize=True, if_version=0)
    client.load(name, np.zeros((3, 4)), c=1, cast=True)
    assert (tensor.read(c=1) == 0).all() and (tensor.read(c=0) > 0).all()
    assert client.load(name, np.zeros(7), replace=True).shape == (7,)
    with pytest.raises(TypeError, match="layuot"):
        client.load(name, array, layuot="NCHW")
    with pytest.raises(TypeError, match="source="):
        client.load(name)


def test_registering(client, name):
    assert client.register(name, shape=(1, 2, 3, 4), dtype="FP16").layout == "NHWC"
    plain = client.register(name + "1", shape=(2, 3, 4), dtype=float, layout=None, fill=np.nan)
    assert plain.layout is None and np.isnan(plain.read()).all()
    waves = client.register(name + "2", shape=np.array([2]), dtype=complex, fill=1j, padding="auto")
    assert waves.read().tolist() == [1j, 1j]
    assert repr(waves) == f"<Tensor '{name}2': complex128 (2,), padded, version 1>"
    box = client.register(name + "3", parent=name, origin=(0, 1, 0, 0), shape=(1, 1, 3, 4))
    assert repr(box) == f"<Tensor '{name}3': float16 (n=1, h=1, w=3, c=4), in '{name}', not loaded>"


def test_a_raw_buffer(client, name):
    tensor = client.register(name, shape=[2, 3], dtype="int16", strides=[0, 2])
    tensor.write_buffer((row := np.int16([1, 2, 3])).data)
    assert tensor.read().tolist() == [[1, 2, 3]] * 2
    assert tensor.read_buffer() == row.tobytes()


def test_names_stay_names(client, name):
    names = [f"{name}{tail}" for tail in ["/a/../b", "?x=1&y", " 100%", "#é层", "+%2F"]]
    for number, each in enumerate(names):
        client.load(each, number)
    assert [tensor.name for tensor in client.tensors(name)] == sorted(names)
    assert [client[each][()] for each in names] == list(range(len(names)))
    del client[names[0]]
    assert names[0] not in client and names[1] in client
    assert client.delete_prefix(name + " ") == 1
    for bad in ["", "..", "a\r\nb"]:
        with pytest.raises((errors.InvalidRequest, errors.NotFound)):
            client.delete(bad)
    with pytest.raises(errors.InvalidRequest):
        client.delete_prefix("")
    assert len(client.tensors(name)) == 3


def test_a_listing_goes_past_the_first_page(client, name):
    client.load_many({f"{i:04}": np.int8(1) for i in range(1003)}, prefix=name)
    assert [t.name for t in client.tensors(name)] == [f"{name}{i:04}" for i in range(1003)]
    assert client.delete_prefix(name) == 1003


@pytest.mark.parametrize("kind", ["npz", "safetensors", "folder", "dict"])
def test_whole_models(client, name, tmp_path, kind):
    arrays = {"a/layer2": counting((1, 2, 3, 4)), "a/layer10": counting((700_000,), "int16")}
    data = tmp_path / f"model.{kind}"
    if kind == "npz":
        np.savez_compressed(data, **arrays, words=np.array("text"))
    elif kind == "safetensors":
        save_file(arrays, data)
    elif kind == "folder":
        for path in (data / "a", data / ".git"):
            path.mkdir(parents=True)
        for key, array in (arrays | {".git/x": 1}).items():
            np.save(data / f"{key}.npy", array)
        (data / "words").write_text("text")
        (data / "a/loop").symlink_to(data)
    loaded, skipped = client.load_many(
        arrays if kind == "dict" else data, prefix=name, layout="NCHW"
    )
    assert [(t.name, t.layout) for t in loaded] == [
        (f"{name}a/layer2", "NCHW"),
        (f"{name}a/layer10", None),
    ]
    assert list(skipped) == ["words"] * (kind in ("npz", "folder"))
    for tensor, array in zip(loaded, arrays.values(), strict=True):
        assert_same(tensor.read(), array)


@pytest.mark.parametrize("fault", ["cut file", "broken link"])
def test_a_folder_loads_all_or_none(client, name, tmp_path, fault):
    np.save(tmp_path / "a.npy", counting((100_000,)))
    if fault == "cut file":
        (tmp_path / "b.npy").write_bytes(npy(counting((9,)))[:-1])
    else:
        (tmp_path / "b.npy").symlink_to(tmp_path / "nowhere")
    with pytest.raises(errors.BadFile if fault == "cut file" else FileNotFoundError):
        client.load_many(tmp_path, prefix=name)
    assert client.tensors(name) == []


def test_many_arrays_go_with_their_exact_size(client, name):
    reports, arrays = [], {"é层": counting((50_000,)), "b": np.zeros(0), "c": np.eye(3).T}
    client.load_many(arrays, prefix=name, progress=lambda *report: reports.append(report))
    assert reports[-1][0] == reports[-1][1] > 200_000


def test_small_floats_among_many(client, name):
    arrays = {"a": np.ones(2, ml_dtypes.float8_e5m2), "b": np.ones(2, np.uint8)}
    for tensor, array in zip(
        client.load_many(arrays, prefix=name).loaded, arrays.values(), strict=True
    ):
        assert_same(tensor.read(), array)
    with pytest.raises(errors.InvalidRequest, match=r"'c'.*dtype="):
        client.load_many(arrays | {"c": np.zeros(2, "V1")}, prefix=name)
    bits = np.ones(2, ml_dtypes.float8_e4m3fn)
    client.load_many(arrays | {"c": bits.view("V1")}, prefix=name, dtype=bits.dtype)
    assert_same(client[name + "c"].read(), bits)


@pytest.mark.parametrize("form", FORMS)
def test_a_dict_holds_any_mixture_of_dtypes_in_its_own_order(client, name, form):
    rng = np.random.default_rng(0)
    arrays = {key: FORMS[form](random_bits(rng, (3, 4, 5), DTYPES[key])) for key in DTYPES}
    arrays["swapped"] = FORMS[form](counting((3, 4, 5), ">i4"))
    client.load_many(arrays, prefix=name)
    tensors = client.tensors(name, order="loaded")
    assert [tensor.name for tensor in tensors] == [name + key for key in arrays]
    for tensor, array in zip(tensors, arrays.values(), strict=True):
        assert_same(tensor.read(), array)


def test_bit_patterns_in_an_array_of_integers(client, name):
    bits = np.uint16([0x3F80, 0x4000])
    assert client.load(name, bits, dtype="bfloat16").read().tolist() == [1, 2]
    assert client.load(name, bits[:1] * [0, 1], dtype="bfloat16", cast=True)[1] == 16256
    with pytest.raises(errors.DtypeMismatch, match="cast=True"):
        client.load(name + "2", np.ones(2, "f4"), dtype="int32")
    assert client.load(name + "2", np.ones(2, "f4"), dtype="int32", cast=True).dtype == np.int32


def test_raw_dumps_and_json(client, name, tmp_path):
    array = counting((1, 2, 3, 4))
    array.tofile(dump := tmp_path / "out.raw")
    tensor = client.load(name, dump, dtype=np.float32, shape=array.shape, layout="NHWC")
    assert_same(tensor.read(), array)
    assert tensor.compare(dump) and tensor.compare(array.tobytes(), format="raw")
    assert not tensor.compare((array + 1).astype("f2").tobytes(), dtype="f2", shape=array.shape)
    with pytest.raises(errors.TensorsideError, match="92"):
        client.load(name, array.tobytes()[:-4], format="raw")
    with pytest.raises(errors.InvalidRequest, match="has its own"):
        client.load(name, array, shape=[24])
    steps = client.load(name + "q", b"\3\5", dtype="int8", shape=[2], scale=0.5, zero_point=1)
    assert steps.read(dequantize=True).tolist() == [1, 2]
    ties = {"dtype": "int8", "scale": 1, "rounding": "even", "quantize": True}
    assert client.load(name + "e", [0.5, 1.5], **ties).read().tolist() == [0, 2]
    swapped = client.load(name + "s", array.astype(">f4").tobytes(), dtype=">f4", shape=array.shape)
    assert_same(swapped.read(), array)
    for file in ("x.raw", "x.BIN", "x.json", "x.npy", "fc.weight"):
        tensor.save(tmp_path / file)
        tensor[...] = 0
        assert_same(client.load(name, tmp_path / file).read(), array)


def test_a_file_is_saved_as_its_name_says(client, name, tmp_path):
    tensor = client.load(name, array := counting((2, 3)))
    for file in ("x.raw", "x.json", "layer1.0"):
        tensor.save(tmp_path / file)
    assert (tmp_path / "x.raw").read_bytes() == array.tobytes()
    assert json.loads((tmp_path / "x.json").read_text())["values"] == array.tolist()
    assert_same(np.load(tmp_path / "layer1.0"), array)
    for file in ("x.npz", "x.safetensors", "x.csv", "x.PT"):
        with pytest.raises(errors.InvalidRequest, match="format="):
            tensor.save(tmp_path / file)
        assert not (tmp_path / file).exists()
    tensor.save(tmp_path / "npy.raw", format="npy")
    assert_same(client.load(name, tmp_path / "npy.raw").read(), array)


def test_expiry(client, name):
    tensors = [
        client.load(name, 1, ttl=0.2),
        client.register(name + "r", shape=[1], dtype="int8", ttl=0.2),
        *client.load_many({"m": 1}, prefix=name, ttl=0.2).loaded,
    ]
    assert all(tensor.descriptor["expires"] for tensor in tensors)
    wait_until(lambda: not client.tensors(name))


def test_conditions_on_the_version_and_the_id(client, name):
    stale = client.load(name, np.zeros(2))
    old_id = stale.descriptor["id"]
    client.delete(name, if_version=1, if_id=old_id)
    fresh = client.load(name, np.ones(2))
    for write in (
        lambda: client.load(name, np.zeros(2), if_id=old_id),
        lambda: client.delete(name, if_id=old_id),
        lambda: client.delete(name, if_version=2),
        lambda: stale.delete(if_version=1),
        lambda: stale.scatter([0], [0], if_version=1),
        lambda: stale.write_buffer(bytes(16)),
    ):
        with pytest.raises(errors.Conflict):
            write()
    assert (fresh.read().tolist(), fresh.version) == ([1, 1], 1)


def test_the_services_own_source(start_server, tmp_path):
    np.save(tmp_path / "a.npy", counting((3,)))
    client = Client(start_server("--source", tmp_path).url)
    assert_same(client.load("one", source="a.npy").read(), counting((3,)))
    assert [tensor.name for tensor in client.load_many(source=".", prefix="m/").loaded] == ["m/a"]

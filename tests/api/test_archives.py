"""POST /v1/load with a body."""

import json
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from tests.api.wire import chunked, curl
from tests.support.api import assert_same, counting, fetch, load, npy, npz, ok, refused, url
from tests.support.archives import zipped

MODEL = {
    "conv/weight": counting((2, 3, 4, 5)),
    "fc.weight": counting((600, 500), "float16"),
    "steps": np.array(7, "uint64"),
    "none": np.zeros((0, 3), "bool"),
}


def post(http, prefix, body, **query):
    return http.post("/v1/load", params={"prefix": prefix, **query}, content=body)


def zip64():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 10)  # every size and offset takes its 64-bit form
        body = npz(**MODEL)
    assert b"PK\6\6" in body
    return body


def check_model(http, prefix, reply):
    answer = ok(reply).json()
    assert answer["skipped"] == []
    assert len(answer["loaded"]) == len(MODEL)
    for member, array in MODEL.items():
        assert http.get(url(prefix + member)).json() in answer["loaded"]
        assert_same(fetch(http, prefix + member), array)


@pytest.mark.parametrize("framed", [bytes, chunked])
@pytest.mark.parametrize(
    "body",
    [
        npz(**MODEL),
        npz(compressed=True, **MODEL),
        zip64(),
        safetensors.numpy.save(MODEL, {"a": "b"}),
    ],
    ids=["npz", "compressed", "zip64", "safetensors"],
)
def test_each_member_loads(http, name, body, framed):
    for _ in ("registers", "overwrites"):
        check_model(http, name, post(http, name, framed(body)))


@pytest.mark.parametrize("options", ["-X POST -T {}", "-F file=@{}", "--data-binary @{}"])
def test_curl_sends_an_archive(server, name, tmp_path, options):
    np.savez(path := tmp_path / "model.npz", **MODEL)
    reply = curl(server, f"/v1/load?prefix={name}", *options.format(path).split())
    check_model(server.http, name, reply)


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [("BF16", "bfloat16"), ("F8_E4M3", "float8_e4m3fn"), ("F8_E5M2", "float8_e5m2")],
)
def test_safetensors_with_small_floats(http, name, kind, dtype):
    array = np.array([[0.5, -3, 96]]).astype(getattr(ml_dtypes, dtype))
    header = json.dumps({"a": {"dtype": kind, "shape": [1, 3], "data_offsets": [0, array.nbytes]}})
    ok(post(http, name, len(header).to_bytes(8, "little") + header.encode() + array.tobytes()))
    assert_same(fetch(http, f"{name}a"), array)


def test_an_npz_with_bfloat16_needs_a_dtype(http, name):
    body = npz(a=(array := np.ones(2, ml_dtypes.bfloat16)), b=np.ones(2))
    assert "dtype=bfloat16" in refused(post(http, name, body), "unsupported_dtype")
    ok(post(http, name, body, dtype="bfloat16"))
    assert_same(fetch(http, f"{name}a"), array)


def test_layout_applies_to_members_of_its_rank(http, name):
    loaded = ok(post(http, name, npz(**MODEL), layout="OIHW")).json()["loaded"]
    assert [tensor["layout"] for tensor in loaded] == ["OIHW", None, None, None]


def test_a_long_answer_comes_whole(http, name):
    members = {f"{number}.npy": npy(np.int8(1)) for number in range(1001)}
    answer = ok(post(http, name, zipped(members | {f"{n}.txt": "" for n in range(2000)}))).json()
    assert [f"{tensor['name']}.npy" for tensor in answer["loaded"]] == [name + m for m in members]
    assert len(answer["skipped"]) == 2000
    assert http.delete(f"/v1/tensors?prefix={name}").json() == {"deleted": 1001}


def test_cast_and_replace(http, name):
    load(http, f"{name}a", np.zeros(2, "int8"))
    refused(post(http, name, npz(a=np.ones(2))), "dtype_mismatch")
    ok(post(http, name, npz(a=np.ones(2)), cast=True))
    assert_same(fetch(http, f"{name}a"), np.ones(2, "int8"))
    ok(post(http, name, npz(a=np.ones(3)), replace=True))
    assert_same(fetch(http, f"{name}a"), np.ones(3))


def test_what_is_no_numeric_array_is_passed_over(http, name):
    files = {"a.npy": npy([1]), "words.npy": npy(["x"]), "meta.npy": npy([{}]), "README": "text"}
    answer = ok(post(http, name, zipped(files))).json()
    assert [tensor["name"] for tensor in answer["loaded"]] == [f"{name}a"]
    assert [member["name"] for member in answer["skipped"]] == ["words", "meta", "README"]
    assert "never unpickled" in answer["skipped"][1]["detail"]


GOOD = {"old.npy": npy([2.0]), "new.npy": npy([2.0])}
FLIPPED_BIT = zipped(GOOD | {"x.npy": npy(np.frombuffer(b"abcd", "u1"))}).replace(b"abcd", b"abce")
SAFETENSORS = safetensors.numpy.save({"old": np.array([2.0]), "new": np.array([2.0])})


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        (zipped(GOOD | {"last.npy": npy([1.0, 2.0])}), "shape_mismatch", "last"),
        (zipped(GOOD | {"last.npy": npy([1.0])[:-1]}), "bad_file", "last"),
        (zipped(GOOD | {"a\n.npy": npy([1.0])}), "invalid_request", "printable"),
        (FLIPPED_BIT, "bad_file", "damaged"),
        (zipped(GOOD)[:-30], "bad_file", "cut short"),
        (zipped(GOOD, zipfile.ZIP_BZIP2), "bad_file", "savez_compressed"),
        (zipped({"model/data.pkl": "x"}), "bad_file", "PyTorch"),
        (SAFETENSORS[:-1], "bad_file", str(len(SAFETENSORS))),
        (SAFETENSORS + b"\0", "bad_file", str(len(SAFETENSORS))),
        (npy([2.0]), "bad_file", "/data"),
        (b"version https://git-lfs.github.com/spec/v1\n", "bad_file", "Git LFS"),
        (b"", "bad_file", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("framed", [bytes, chunked])
def test_all_or_none(http, name, body, code, words, framed):
    before = ok(post(http, name, npz(last=[1.0], old=[1.0]))).json()["loaded"]
    assert words in refused(post(http, name, framed(body)), code)
    assert http.get(f"/v1/tensors?prefix={name}").json()["tensors"] == before
    assert fetch(http, f"{name}old").tolist() == [1]

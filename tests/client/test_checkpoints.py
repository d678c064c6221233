"""Hugging Face folders, as they are saved and as the cache keeps them."""

import json
import os

import numpy as np
import pytest
from safetensors.numpy import save_file

from tensorside_client import Client, errors
from tests.support.api import assert_same, counting

INDEX = "model.safetensors.index.json"
SHARDS = {
    "model-00001-of-00002.safetensors": {"h.10": counting((3,)), "h.1": counting((2,), "int8")},
    "model-00002-of-00002.safetensors": {"h.2": counting((5, 7), "float16"), "none": np.zeros(0)},
}
ARRAYS = {name: array for shard in SHARDS.values() for name, array in shard.items()}
ORDER = ["h.1", "h.2", "h.10", "none"]


def write_index(folder, **changes):
    weight_map = {name: file for file, shard in SHARDS.items() for name in shard}
    (folder / INDEX).write_text(json.dumps({"weight_map": weight_map | changes}))


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    (folder / "config.json").write_text("{}")
    for file, shard in SHARDS.items():
        save_file(shard, folder / file, metadata={"format": "pt"})
    write_index(folder)
    return folder


def assert_loaded(client, prefix):
    tensors = client.tensors(prefix, order="loaded")
    assert [tensor.name for tensor in tensors] == [prefix + key for key in ORDER]
    for tensor, key in zip(tensors, ORDER, strict=True):
        assert_same(tensor.read(), ARRAYS[key])


@pytest.mark.parametrize("path", ["", "snapshots/abc", f"snapshots/abc/{INDEX}"])
def test_the_caches_links_are_followed(client, name, folder, path):
    (snapshot := folder / "snapshots/abc").mkdir(parents=True)
    for part in ("blobs", "refs"):
        (folder / part).mkdir()
    (folder / "refs/main").write_text("abc")
    for number, file in enumerate([*SHARDS, INDEX, "config.json"]):
        (folder / file).rename(folder / f"blobs/{number}")
        (snapshot / file).symlink_to(f"../../blobs/{number}")
    assert client.load_many(folder / path, prefix=name).skipped == {}
    assert_loaded(client, name)


def test_one_file_beside_others(client, name, tmp_path):
    save_file(ARRAYS, tmp_path / "model.safetensors")
    save_file({"h.1": np.zeros(1)}, tmp_path / "optimizer.safetensors")
    assert list(client.load_many(tmp_path, prefix=name).skipped) == ["optimizer.safetensors"]
    assert_loaded(client, name)


def test_the_client_and_the_service_load_the_same(start_server, folder):
    """The index decides between two copies of a tensor, and .npy files come along."""
    first, second = SHARDS
    save_file(SHARDS[second] | {"h.1": np.zeros(9), "unlisted": np.ones(1)}, folder / second)
    np.save(folder / "mean.npy", np.asfortranarray(counting((2, 3), ">f4")))
    np.save(folder / "labels.npy", np.array(["cat"]))
    client = Client(start_server("--source", folder.parent).url)
    assert "labels" in client.load_many(folder, prefix="sent/").skipped
    client.load_many(source="model", prefix="read/")
    assert len(client.compare("sent/", "read/").pairs) == 6
    assert client.compare("sent/", "read/")
    assert_same(client["sent/h.1"].read(), SHARDS[first]["h.1"])


FAULTS = {
    "No such file": lambda folder, shard: shard.unlink(),
    INDEX: lambda folder, shard: (folder / INDEX).unlink(),
    "header describes": lambda folder, shard: os.truncate(shard, shard.stat().st_size - 1),
    "no sound .safetensors header": lambda folder, shard: os.truncate(shard, 20),
    "git lfs pull": lambda folder, shard: shard.write_text("version https://git-lfs.github.com"),
    "lacks it": lambda folder, shard: write_index(folder, lost=shard.name),
    "outside its folder": lambda folder, shard: write_index(folder, x=f"../model/{shard.name}"),
    "weight_map": lambda folder, shard: (folder / INDEX).write_text("[]"),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_broken_checkpoint_loads_nothing(client, name, folder, cause):
    FAULTS[cause](folder, folder / list(SHARDS)[1])
    with pytest.raises((errors.BadFile, FileNotFoundError), match=cause):
        client.load_many(folder, prefix=name)
    assert client.tensors(name) == []


def test_a_folder_of_pickles_says_so(client, tmp_path):
    (tmp_path / "pytorch_model.bin").touch()
    with pytest.raises(errors.InvalidRequest, match="never unpickled"):
        client.load_many(tmp_path)

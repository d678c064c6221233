"""Hugging Face folders through source= and --preload."""

import json

import pytest
import safetensors.numpy

from tests.support.api import assert_same, counting, fetch, npy, ok, refused
from tests.support.archives import sharded
from tests.support.sources import after_a_pass, publish, versions, wait_until_ready

WEIGHTS = {f"h.{layer}.weight": counting((2, 3)) + layer for layer in range(12)}
NAMES = sorted(WEIGHTS)
SHARDS = [{name: WEIGHTS[name] for name in part} for part in (NAMES[:5], NAMES[5:])]
INDEX = "model.safetensors.index.json"
FIRST, SECOND = (f"model-0000{number}-of-00002.safetensors" for number in (1, 2))
EXTRAS = {"config.json": b"{}", "pytorch_model.bin": b"PK", ".cache/huggingface/x.lock": b""}
WHOLE = EXTRAS | {"model.safetensors": safetensors.numpy.save(WEIGHTS)}
SHARDED = EXTRAS | sharded(*SHARDS)


def under(folder, files):
    return {f"{folder}/{file}": content for file, content in files.items() if content is not None}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("models") / "source").mkdir()
    return folder


@pytest.fixture(scope="module")
def sourced(start_shared_server, source):
    return start_shared_server("--source", source).http


def post(http, name, path=""):
    return http.post("/v1/load", params={"source": f"{name}/{path}", "prefix": f"{name}/"})


@pytest.mark.parametrize(
    ("files", "path"),
    [
        (WHOLE, ""),
        (SHARDED, ""),
        (SHARDED, INDEX),
        (sharded(*SHARDS, stem="net"), ""),
        ({"net.safetensors": WHOLE["model.safetensors"]}, ""),
        (SHARDED | {"consolidated.safetensors": WHOLE["model.safetensors"]}, ""),
        (SHARDED | {SECOND: safetensors.numpy.save(SHARDS[1] | {NAMES[0]: counting((1,))})}, ""),
    ],
    ids=["whole", "sharded", "index", "another stem", "one file", "two copies", "repeated"],
)
def test_a_checkpoint_loads_under_its_own_names(sourced, source, name, files, path):
    publish(source, under(name, files))
    answer = ok(post(sourced, name, path)).json()
    assert [tensor["name"] for tensor in answer["loaded"]] == [f"{name}/{w}" for w in WEIGHTS]
    for weight, array in WEIGHTS.items():
        assert_same(fetch(sourced, f"{name}/{weight}"), array)
    read = {tensor["source"]["path"].removeprefix(f"{name}/") for tensor in answer["loaded"]}
    unread = {file for file in files.keys() - read if not file.endswith(("index.json", ".lock"))}
    assert {member["name"] for member in answer["skipped"]} == (set() if path else unread)


def index_with(**weight_map):
    return json.dumps({"weight_map": weight_map}).encode()


@pytest.mark.parametrize(
    ("changes", "code", "words"),
    [
        ({SECOND: None}, "not_found", SECOND),
        ({INDEX: None}, "not_found", INDEX),
        ({SECOND: SHARDED[SECOND][:-1]}, "bad_file", SECOND),
        ({SECOND: b"version https://git-lfs.github.com/spec/v1"}, "bad_file", "git lfs pull"),
        ({SECOND: SHARDED[FIRST]}, "bad_file", NAMES[5]),
        ({INDEX: b"{"}, "bad_file", "not JSON"),
        ({INDEX: b"{}"}, "bad_file", "weight_map"),
        ({INDEX: index_with(a=1)}, "bad_file", INDEX),
        ({INDEX: index_with(a="../../outside.safetensors")}, "forbidden", "outside"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_checkpoint_loads_nothing(sourced, source, name, changes, code, words):
    publish(source, under(name, SHARDED | changes))
    detail = refused(post(sourced, name), code)
    assert words in detail
    assert "curl" not in detail
    assert sourced.get(f"/v1/tensors?prefix={name}").json()["tensors"] == []


@pytest.mark.parametrize("files", [WHOLE, SHARDED], ids=["whole", "sharded"])
def test_the_cache_s_links_are_not_followed_out_of_the_source(sourced, source, name, files):
    blobs = publish(source.with_name("blobs"), under(name, files)) / name
    (source / name).mkdir()
    for blob in blobs.glob("[!.]*"):
        (source / name / blob.name).symlink_to(blob)
    assert "--local-dir" in refused(post(sourced, name), "forbidden")


def test_a_preload_loads_each_model_under_its_folder(start_server, tmp_path):
    files = under("a", WHOLE) | under("b", SHARDED) | {"b/vocabulary.npy": npy([1])}
    files["c/model.safetensors"] = safetensors.numpy.save({"w": counting((1,))})
    source = publish(tmp_path / "source", files)
    http = wait_until_ready(start_server("--source", source, "--preload")).http
    models = [f"{folder}/{weight}" for folder in "ab" for weight in WEIGHTS]
    assert list(versions(http)) == [*models, "b/vocabulary", "c/model/w"]


def test_a_followed_checkpoint_changes_as_one_write(start_server, tmp_path):
    source = publish(tmp_path / "source", SHARDED)
    http = wait_until_ready(start_server("--source", source, "--follow", 0.05)).http
    publish(source, {SECOND: safetensors.numpy.save({k: -v for k, v in SHARDS[1].items()})})
    after_a_pass(http)
    assert versions(http) == dict.fromkeys(SHARDS[0], 1) | dict.fromkeys(SHARDS[1], 2)

    before, successor = versions(http), sharded(*({name: counting((4,))} for name in NAMES[:3]))
    index, (last, shard) = successor.pop(INDEX), successor.popitem()
    publish(source, successor)
    assert after_a_pass(http)["failed"] == []
    publish(source, {INDEX: index})
    assert last in after_a_pass(http)["failed"][0]["detail"]
    assert versions(http) == before
    publish(source, {last: shard})
    assert after_a_pass(http)["failed"] == []
    assert versions(http) == dict.fromkeys(NAMES[:3], 2)

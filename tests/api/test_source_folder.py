"""source= and --preload, from a folder."""

import os

import numpy as np
import pytest
import safetensors.numpy

from app.sources import open_source
from core.errors import Busy
from tests.support.api import assert_same, counting, fetch, load, npy, npz, ok, refused, url
from tests.support.server import wait_until
from tests.support.sources import publish, versions, wait_until_ready

ARRAY = counting((2, 3))
FILES = {
    "a.npy": npy(ARRAY),
    "dumps/b.npy": npy(ARRAY + 1),
    "dumps/deep/ü c.npy": npy(ARRAY + 2),
    "dumps/notes.txt": b"text",
    "dumps/.cache/d.npy": npy(ARRAY),
    "models/one.npz": npz(w=ARRAY + 3),
    "models/two.safetensors": safetensors.numpy.save({"w": ARRAY + 4}),
}


def fill(folder):
    for file, content in FILES.items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_bytes(content)
    return folder


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Beside it lies a folder whose name starts with the source's own."""
    root = tmp_path_factory.mktemp("files")
    source, outside = fill(root / "source"), fill(root / "source-private")
    (source / "inside.npy").symlink_to("dumps/b.npy")
    (source / "dumps/deep/loop").symlink_to("..")
    (source / "out.npy").symlink_to(outside / "a.npy")
    (source / "absent-out.npy").symlink_to(outside / "absent.npy")
    (source / "out").symlink_to(outside)
    (source / "mixed").mkdir()
    (source / "mixed/a.npy").symlink_to("../a.npy")
    (source / "mixed/b.npy").symlink_to("../../source-private/a.npy")
    os.mkfifo(source / "pipe.npy")
    return source


@pytest.fixture(scope="module")
def sourced(start_shared_server, source):
    return start_shared_server("--source", source).http


def test_a_file_loads_with_the_usual_options(sourced, name):
    ok(sourced.put(url(name, "/data?source=a.npy&layout=HW")))
    assert_same(fetch(sourced, name), ARRAY)
    ok(sourced.put(url(name, "/data?source=./inside.npy&if_version=1")))
    assert_same(fetch(sourced, name), ARRAY + 1)
    refused(sourced.put(url(name, "/data?source=a.npy&layout=WH")), "shape_mismatch")


def test_the_descriptor_names_the_file_until_the_next_write(sourced, name):
    source = ok(sourced.put(url(name, "/data?source=./a.npy"))).json()["source"]
    assert source == sourced.get(url(name)).json()["source"] == source | {"path": "a.npy"}
    load(sourced, name, ARRAY)
    assert sourced.get(url(name)).json()["source"] is None


def test_a_folder_loads_in_natural_order(sourced, source, name):
    names = ["conv1", "conv1.bn", "conv2/a", "conv10"]
    publish(source, {f"{name}/{each}.npy": npy(ARRAY) for each in sorted(names)})
    answer = ok(sourced.post(f"/v1/load?source={name}&prefix={name}/")).json()
    assert [tensor["name"].removeprefix(f"{name}/") for tensor in answer["loaded"]] == names


def test_a_file_that_is_rewritten_while_it_is_read_is_refused(tmp_path):
    np.save(tmp_path / "a.npy", ARRAY)
    os.utime(tmp_path / "a.npy", (0, 0))
    with open_source(str(tmp_path), 1).open("a.npy") as (stream, _):
        stream.read(stream.size - 8)
        np.save(tmp_path / "a.npy", -ARRAY)
        with pytest.raises(Busy, match="changed"):
            stream.read(8)


def test_a_folder_loads_at_any_depth(sourced, name):
    answer = ok(sourced.post(f"/v1/load?source=dumps/&prefix={name}/")).json()
    assert [tensor["name"] for tensor in answer["loaded"]] == [f"{name}/b", f"{name}/deep/ü c"]
    assert [member["name"] for member in answer["skipped"]] == ["notes.txt"]
    assert_same(fetch(sourced, f"{name}/deep/ü c"), ARRAY + 2)


@pytest.mark.parametrize(("file", "step"), [("one.npz", 3), ("two.safetensors", 4)])
def test_an_archive_loads(sourced, name, file, step):
    ok(sourced.post(f"/v1/load?source=models/{file}&prefix={name}"))
    assert_same(fetch(sourced, f"{name}w"), ARRAY + step)


@pytest.mark.parametrize(
    "path",
    [
        *("../source-private/a.npy", "dumps/../../source-private/a.npy", "{}-private/a.npy", ".."),
        *("out.npy", "absent-out.npy", "out/a.npy", "out/models/one.npz", "out"),
    ],
)
def test_nothing_outside_is_reached(sourced, source, name, path):
    query = {"source": path.format(source)}
    assert "outside" in refused(sourced.put(url(name, "/data"), params=query), "forbidden")
    assert "outside" in refused(sourced.post("/v1/load", params=query), "forbidden")


def test_a_folder_with_a_link_to_the_outside_loads_nothing(sourced, name):
    assert "b.npy" in refused(sourced.post(f"/v1/load?source=mixed&prefix={name}"), "forbidden")
    refused(sourced.get(url(f"{name}a")), "not_found")


@pytest.mark.parametrize(
    ("path", "code"),
    [
        ("absent.npy", "not_found"),
        ("a.npy/b", "not_found"),
        ("x" * 300, "not_found"),
        ("file:///a.npy", "not_found"),
        ("a.npy\0", "invalid_request"),
        ("dumps", "invalid_request"),
        ("", "invalid_request"),
        ("pipe.npy", "invalid_request"),
        ("models/one.npz", "bad_file"),
    ],
    ids=lambda value: ascii(value[:16]),
)
def test_refused_paths(sourced, name, path, code):
    refused(sourced.put(url(name, "/data"), params={"source": path}), code)


def test_source_needs_the_option_and_no_body(http, sourced, name):
    target = url(name, "/data?source=a.npy")
    assert "--source" in refused(http.put(target), "invalid_request")
    assert "not both" in refused(sourced.put(target, content=npy(ARRAY)), "invalid_request")


def test_a_preload_loads_everything_once_and_over_nothing_written(start_server, tmp_path):
    server = start_server("--source", fill(tmp_path), "--preload", "--workers", 2)
    wait_until_ready(server)
    names = ["a", "dumps/b", "dumps/deep/ü c", "models/one/w", "models/two/w"]
    assert versions(server.http) == dict.fromkeys(names, 1)
    for step, each in enumerate(names):
        assert_same(fetch(server.http, each), ARRAY + step)
    for each in ("a", "models/one/w"):
        load(server.http, each, -ARRAY)
    ok(server.http.delete(url("models/two/w")))
    server.kill()
    np.save(tmp_path / "new.npy", ARRAY)

    wait_until_ready(server := start_server("--source", tmp_path, "--preload"))
    assert versions(server.http) == dict.fromkeys([*names, "new"], 1) | {"a": 2, "models/one/w": 2}
    assert_same(fetch(server.http, "a"), -ARRAY)


def test_a_bad_file_keeps_the_service_unready_until_it_is_mended(start_server, tmp_path):
    (tmp_path / "a.npy").write_text("version https://git-lfs.github.com/spec/v1\n")
    server = start_server("--source", tmp_path, "--preload")
    wait_until(lambda: "Git LFS" in server.log)
    assert "a.npy" in server.log
    assert "preload" in refused(server.http.get("/readyz"), "busy")
    ok(server.http.get("/healthz"))
    np.save(tmp_path / "a.npy", ARRAY)
    wait_until_ready(server)
    assert_same(fetch(server.http, "a"), ARRAY)

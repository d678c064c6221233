"""--follow, and what --preload takes up at a restart, from a folder."""

import os
import signal

import ml_dtypes
import numpy as np
import pytest

from tests.support.api import assert_same, counting, fetch, load, npy, npz, ok, register, url
from tests.support.server import wait_until
from tests.support.sources import (
    after_a_pass,
    gauge,
    publish,
    source_status,
    versions,
    wait_until_ready,
)

ARRAY = counting((2, 3))


@pytest.fixture
def source(tmp_path):
    return publish(tmp_path / "source", {"a.npy": npy(ARRAY), "m.npz": npz(x=ARRAY, y=ARRAY)})


@pytest.fixture
def follow(start_server, source):
    def start(*options, **keywords):
        server = start_server("--source", source, "--follow", 0.03, *options, **keywords)
        return wait_until_ready(server)

    return start


def failures(http):
    return {failed["path"]: failed["code"] for failed in after_a_pass(http)["failed"]}


def test_new_changed_and_gone_files(follow, source):
    http = follow().http
    first = source_status(http)
    assert first["objects"][0] == http.get(url("a")).json()["source"]
    assert after_a_pass(http)["digest"] == first["digest"]
    assert versions(http) == {"a": 1, "m/x": 1, "m/y": 1}

    wider = counting((5,), "int8")
    publish(source, {"a.npy": npy(wider), "m.npz": npz(x=-ARRAY, z=ARRAY), "b.npy": npy(ARRAY)})
    assert after_a_pass(http)["digest"] != first["digest"]
    assert versions(http) == {"a": 2, "b": 1, "m/x": 2, "m/z": 1}
    assert_same(fetch(http, "a"), wider)
    assert_same(fetch(http, "m/x"), -ARRAY)

    (source / "m.npz").unlink()
    ok(http.delete(url("b")))
    assert after_a_pass(http)["counts"] == dict(tensors=2, objects=2, failed=0, overridden=0)  # noqa: C408
    assert versions(http) == {"a": 2, "b": 1}


def test_what_others_wrote_is_left_alone_and_listed(follow, source):
    http = follow().http
    ok(http.put(url("a", "/at?index=0,0"), json={"value": -1}))
    load(http, "m/x", np.zeros(1), replace=True)
    ok(http.put(url("b", "/data?source=a.npy")))
    load(http, "own", ARRAY)
    publish(source, {"a.npy": npy(ARRAY), "b.npy": npy(ARRAY), "m.npz": npz(x=ARRAY, y=-ARRAY)})
    assert after_a_pass(http)["overridden"] == ["a", "b", "m/x"]
    assert gauge(http, "source_overridden_tensors") == 3
    assert versions(http) == {"a": 2, "b": 1, "own": 1, "m/x": 2, "m/y": 2}

    for file in ("a.npy", "m.npz"):
        (source / file).unlink()
    ok(http.delete(url("b")))  # which hands the name back
    assert after_a_pass(http)["overridden"] == []
    assert versions(http) == {"a": 2, "b": 1, "own": 1, "m/x": 2}


def test_a_bad_file_keeps_its_last_good_contents_and_blocks_no_other(follow, source):
    publish(source, {"0.npy": b"", os.fsdecode(b"\xff.npy"): npy(ARRAY), "words.npy": npy(["x"])})
    (source / "out").symlink_to(source.parent)
    server = follow()
    http, bad_from_the_start = server.http, {"0.npy": "bad_file", "out/": "forbidden"}
    bad_from_the_start["\\udcff.npy"] = "invalid_request"
    assert failures(http) == bad_from_the_start

    served = source_status(http)["objects"]
    publish(source, {"a.npy": npy([{}]), "m.npz": npz(x=-ARRAY)[:-9], "z.npy": npy(ARRAY)})
    assert failures(http) == bad_from_the_start | {
        "a.npy": "unsupported_dtype",
        "m.npz": "bad_file",
    }
    assert gauge(http, "source_failed_objects") == 5
    assert versions(http) == {"a": 1, "m/x": 1, "m/y": 1, "z": 1}
    assert source_status(http)["objects"][:2] == served
    assert server.log.count("preload failed for 'm.npz'") == 1
    assert "curl" not in server.log

    publish(source, {"a.npy": npy(ARRAY), "m.npz": npz(x=-ARRAY)})
    assert failures(http) == bad_from_the_start
    assert versions(http) == {"a": 2, "m/x": 2, "z": 1}


def test_a_listing_that_fails_or_is_empty_deletes_nothing(follow, source):
    http = follow().http
    source.rename(source.with_name("away"))
    wait_until(lambda: source_status(http)["error"])
    assert gauge(http, "source_up") == 0
    ok(http.get("/readyz"))
    source.mkdir()
    assert after_a_pass(http)["error"] is None
    assert gauge(http, "source_up") == 1
    assert versions(http) == {"a": 1, "m/x": 1, "m/y": 1}


def test_a_source_that_is_a_link_may_be_pointed_elsewhere(follow, source):
    source.symlink_to(source.rename(source.with_name("v1")))
    http = follow().http
    (link := source.with_name("next")).symlink_to(source.with_name("v2"))
    publish(source.with_name("v2"), {"a.npy": npy(-ARRAY)})
    link.replace(source)
    after_a_pass(http)
    assert versions(http) == {"a": 2}


def test_a_registered_definition_is_kept(follow, source):
    http = follow().http
    publish(source, {"b.npy": npy(array := ARRAY.astype(ml_dtypes.bfloat16))})
    assert failures(http) == {"b.npy": "unsupported_dtype"}
    register(http, "b", dtype="bfloat16", shape=[2, 3], layout="HW", padding=[[0, 0], [1, 1]])
    assert failures(http) == {}
    publish(source, {"b.npy": npy(array[:1])})
    after_a_pass(http)
    tensor = http.get(url("b")).json()
    assert (tensor["layout"], tensor["padding"]) == ("HW", [[0, 0], [1, 1]])
    assert_same(fetch(http, "b"), array[:1])


def test_nothing_carries_over_from_an_earlier_object(follow, source):
    http = follow().http
    fields = {"dtype": "int8", "shape": [2, 3], "fill": 1}
    register(http, "1/q", **fields, layout="HC", quantization={"scale": 0.5})
    register(http, "2/q", **fields)
    for run in ("1/", "2/"):
        publish(source, {"run.safetensors": ok(http.get(f"/v1/archive?prefix={run}")).content})
        after_a_pass(http)
        followed, original = (http.get(url(name)).json() for name in ("run/q", f"{run}q"))
        for field in ("layout", "quantization"):
            assert followed[field] == original[field]


def test_a_sub_tensor_holds_up_a_change_of_shape_until_it_is_deleted(follow, source):
    http = follow().http
    register(http, "row", parent="a", shape=[1, 3])
    publish(source, {"a.npy": npy(ARRAY.T)})
    (source / "m.npz").unlink()
    assert failures(http) == {"a.npy": "in_use"}
    ok(http.delete(url("row")))
    assert failures(http) == {}
    assert versions(http) == {"a": 2}


def test_of_two_files_with_one_name_the_first_wins_whenever_it_came(follow, source):
    http = follow().http
    for step, expected in [
        (lambda: publish(source, {"m/x.npy": npy(ARRAY + 1)}), ARRAY),
        (lambda: (source / "m.npz").unlink(), ARRAY + 1),
        (lambda: publish(source, {"m.npz": npz(x=ARRAY + 2)}), ARRAY + 2),
    ]:
        step()
        after_a_pass(http)
        assert_same(fetch(http, "m/x"), expected)
    assert versions(http)["m/x"] == 3


def test_workers_follow_as_one_and_go_on_when_any_is_killed(follow, source):
    server = follow("--workers", 2)
    wait_until(lambda: len(server.worker_pids) == 2)
    for version, worker in enumerate(server.worker_pids, 2):
        os.kill(worker, signal.SIGKILL)
        publish(source, {"a.npy": npy(ARRAY + version)})
        server.http.headers["Connection"] = "close"
        wait_until(lambda: server.log.count("preloaded 1 tensors") == version - 1)  # noqa: B023
    after_a_pass(server.http)
    assert versions(server.http) == {"a": 3, "m/x": 1, "m/y": 1}


def test_a_plain_preload_takes_up_changes_at_a_restart(start_server, source):
    publish(source, {"gone.npy": npy(ARRAY), "same.npz": npz(w=ARRAY), "bad.npy": npy(ARRAY)})
    server = wait_until_ready(start_server("--source", source, "--preload"))
    load(server.http, "m/y", ARRAY)
    before = versions(server.http)
    server.kill()
    publish(source, {"a.npy": npy([1]), "m.npz": npz(x=-ARRAY, y=-ARRAY), "bad.npy": b"x"})
    (source / "gone.npy").unlink()

    http = wait_until_ready(start_server("--source", source, "--preload")).http
    assert versions(http) == before | {"a": 2, "m/x": 2}
    assert_same(fetch(http, "m/y"), ARRAY)
    assert [failed["path"] for failed in source_status(http)["failed"]] == ["bad.npy"]


def test_many_small_files_load_in_order_around_a_bad_one(follow, source):
    names = [f"run/layer{number}" for number in range(600)]
    publish(source, {f"{name}.npy": npy([number]) for number, name in enumerate(names)})
    publish(source, {f"{names.pop(300)}.npy": npy([1])[:-1]})
    http = follow().http
    assert list(versions(http)) == ["a", "m/x", "m/y", *names]
    assert failures(http) == {"run/layer300.npy": "bad_file"}
    assert fetch(http, "run/layer599").tolist() == [599]

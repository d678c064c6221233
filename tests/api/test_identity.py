"""No update is lost: versions, ids, HTTP's conditions, what a replace keeps, order and expiry."""

import fcntl
import os
import shutil
import time
from datetime import UTC, datetime

import numpy as np
import pytest

from app.routes import ROUTERS
from core.storage.buffers.trailer import STATUS, STATUS_AT, WRITING, Status, trailer_offset
from tests.promises.test_stalls import neighbours_lock
from tests.support.api import (
    assert_same,
    counting,
    fetch,
    load,
    npy,
    npz,
    ok,
    refused,
    register,
    url,
)
from tests.support.server import wait_until

IMAGE = counting((1, 3, 4, 2))
POINT = "index=0,0,0,0"
BODIES = {
    "register": b'{"dtype": "float32", "shape": [1, 3, 4, 2], "layout": null}',
    "load": npy(IMAGE),
    "write_buffer": IMAGE.tobytes(),
    "write_at": b'{"value": 1}',
    "at_many": b'{"index": [[0, 0, 0, 0]]}',
    "compare": npy(IMAGE),
    "gather": b"[0]",
    "scatter": b'{"index": [], "values": []}',
}
QUERIES = {"at": POINT, "write_at": POINT, "reduce": "op=sum"}
NAMED = {r.name: r for router in ROUTERS for r in router.routes if "{name}" in r.path}


def put(http, name, array, headers=None, **query):
    return http.put(url(name, "/data"), params=query, content=npy(array), headers=headers)


def names(http, prefix, **query):
    found, after = [], ""
    while after is not None:
        page = ok(
            http.get("/v1/tensors", params={"prefix": prefix, "after": after, **query})
        ).json()
        found += [tensor["name"].removeprefix(prefix) for tensor in page["tensors"]]
        after = page["next"]
    return found


def test_two_callers_cannot_both_win_a_replace(http, name):
    load(http, name, IMAGE)
    assert load(http, name, IMAGE[0, 0], replace=True, if_version=1)["version"] == 2
    refused(put(http, name, IMAGE[0, 0, 0], replace=True, if_version=1), "conflict")
    assert_same(fetch(http, name), IMAGE[0, 0])


@pytest.mark.parametrize("operation", NAMED)
def test_every_request_about_one_tensor_takes_if_id(http, name, operation):
    route, old = NAMED[operation], load(http, name, IMAGE)
    ok(http.delete(url(name)))
    new = load(http, name, IMAGE)

    def send(id):
        target = f"{route.path.format(name=name)}?if_id={id}&{QUERIES.get(operation, '')}"
        return http.request(*route.methods, target, content=BODIES.get(operation))

    assert str(new["id"]) in refused(send(old["id"]), "conflict")
    assert http.get(url(name)).json() == new
    reply = ok(send(new["id"]))
    assert reply.headers["cache-control"] == "no-store"
    if route.only_reads:
        assert reply.headers["tensor-id"] == str(new["id"])


def test_if_id_does_not_bring_a_deleted_tensor_back(http, name):
    old = load(http, name, IMAGE)
    refused(http.delete(url(name, "?if_version=2")), "conflict")
    ok(http.delete(url(name, "?if_version=1")))
    refused(put(http, name, IMAGE, if_id=old["id"]), "conflict")
    refused(http.get(url(name)), "not_found")


def test_the_conditions_of_http(http, name):
    def fails(reply):
        refused(reply, "conflict")
        return reply.status_code == 412

    only_new, only_old = {"If-None-Match": "*"}, {"If-Match": "*"}
    assert fails(put(http, name, IMAGE, only_old))
    assert put(http, name, IMAGE, only_new).status_code == 201
    assert fails(put(http, name, IMAGE + 1, only_new))
    assert fails(put(http, name, IMAGE + 1, {"If-Match": '"1"'}))
    assert fails(http.put(url(name), content=BODIES["register"], headers=only_new))
    assert fails(http.put(url(name, f"/at?{POINT}"), json={"value": 9}, headers=only_new))
    assert fails(http.post("/v1/load", content=npz(**{name: IMAGE + 1}), headers=only_new))
    for headers in (only_new, {"If-Match": '"1"'}):
        assert fails(http.delete(url(name), headers=headers))
        assert fails(http.delete(f"/v1/tensors?prefix={name}", headers=headers))
    assert_same(fetch(http, name), IMAGE)
    assert ok(put(http, name, IMAGE, only_old)).json()["version"] == 2


def test_a_replace_keeps_what_still_applies(http, name):
    padding, quantization = [[0, 0], [1, 1], [1, 1], [0, 0]], {"scale": 0.5, "zero_point": 3}
    kept = {"dtype": "int8", "layout": "NHWC", "padding": padding, "quantization": quantization}
    register(http, name, shape=IMAGE.shape, **kept)
    taller = counting((1, 5, 4, 2))
    for array, query in [(taller.astype("i1"), {}), (IMAGE, {"quantize": True})]:
        replaced = load(http, name, array, replace=True, **query)
        assert replaced | kept | {"shape": list(array.shape)} == replaced
    assert_same(fetch(http, name, dequantize=True), IMAGE)
    as_floats = load(http, name, taller, replace=True)
    assert (as_floats["dtype"], as_floats["quantization"]) == ("float32", None)
    flat = load(http, name, IMAGE.ravel(), replace=True)
    assert (flat["layout"], flat["padding"]) == (None, None)


def test_a_replace_with_cast_keeps_the_dtype(http, name):
    load(http, name, IMAGE.astype("f2"))
    assert load(http, name, np.ones(5), replace=True, cast=True)["dtype"] == "float16"


def test_a_replace_asks_anew_for_what_may_no_longer_hold(http, name):
    load(http, name, IMAGE, layout="NHWC")
    nchw = IMAGE.transpose(0, 3, 1, 2)
    assert "layout=" in refused(put(http, name, nchw, replace=True), "shape_mismatch")
    assert_same(fetch(http, name), IMAGE)
    assert load(http, name, counting((1, 3, 4, 5)), replace=True, layout="NHWC")["version"] == 2

    per_axis = {"scale": [0.5, 0.25], "axis": 0}
    register(http, f"{name}q", dtype="int8", shape=[2, 3], quantization=per_axis)
    assert load(http, f"{name}q", np.ones((2, 4), "i1"), replace=True)["quantization"]["axis"] == 0
    reply = put(http, f"{name}q", np.ones((3, 4), "i1"), replace=True)
    assert "scales" in refused(reply, "shape_mismatch")


def test_names_keep_the_order_of_their_first_registration(http, name):
    ends = ["z", "layer10", "a", "layer2", "é"]
    for end in ends:
        load(http, f"{name}/{end}", IMAGE)
    load(http, f"{name}/layer10", IMAGE.ravel(), replace=True)
    for limit in (1, 2, 1000):
        assert names(http, f"{name}/", order="loaded", limit=limit) == ends
    assert names(http, f"{name}/", limit=2) == sorted(ends)
    ok(http.delete(url(f"{name}/z")))
    load(http, f"{name}/z", IMAGE)
    assert names(http, f"{name}/", order="loaded") == [*ends[1:], "z"]
    refused(http.get("/v1/tensors?order=loaded&after=a"), "invalid_request")


def test_a_ttl_deletes_a_tensor_with_its_sub_tensors(http, name):
    before = datetime.now(UTC)
    loaded = load(http, name, IMAGE, ttl=100)
    assert 99 < (datetime.fromisoformat(loaded["expires"]) - before).total_seconds() < 160
    box = register(http, f"{name}/box", parent=name, shape=[1, 1, 1, 1])
    ok(http.put(url(name, f"/at?{POINT}"), json={"value": 9}))
    assert load(http, name, IMAGE[0, 0], index="0,0")["expires"] == loaded["expires"]
    assert box["expires"] == loaded["expires"]
    for later in ({}, {"ttl": 500}):
        assert (
            load(http, f"{name}/box", IMAGE[:1, :1, :1, :1], **later)["expires"] == box["expires"]
        )
    assert load(http, name, IMAGE)["expires"] is None
    load(http, name, IMAGE, ttl=0.05)
    ok(http.post(f"/v1/load?prefix={name}/&ttl=0.05", content=npz(a=IMAGE, b=IMAGE)))
    ok(http.put(url(f"{name}/c", "?ttl=0.05"), content=BODIES["register"]))
    wait_until(lambda: names(http, name) == [])
    for ttl in ("0", "-1", "nan", "inf"):
        refused(put(http, name, IMAGE, ttl=ttl), "invalid_request")


def test_a_locked_tensor_keeps_no_other_from_expiring(http, name):
    members = npz(**{f"{number:03}": IMAGE for number in range(200)})
    loaded = ok(http.post(f"/v1/load?prefix={name}/&ttl=0.5", content=members)).json()["loaded"]
    with neighbours_lock(loaded[70], fcntl.LOCK_SH):
        wait_until(lambda: names(http, name) == ["/070"])
    wait_until(lambda: names(http, name) == [])


def test_what_expires_while_the_service_is_down_is_never_served(start_server):
    server = start_server()
    load(server.http, "long", IMAGE, ttl=1000)
    expires = datetime.fromisoformat(load(server.http, "short", IMAGE, ttl=1)["expires"])
    server.kill()
    time.sleep(max(expires.timestamp() - time.time(), 0))
    assert names(server.start().http, "") == ["long"]


def test_states_show_in_descriptors_the_status_and_a_gauge(start_server):
    http = start_server().http
    register(http, "empty", dtype="int8", shape=[1])
    paths = {state: load(http, state, IMAGE)["path"] for state in ("ready", "torn", "damaged")}
    os.truncate(paths["damaged"], 10)
    with open(paths["torn"], "r+b") as file:
        file.seek(trailer_offset(IMAGE.nbytes) + STATUS_AT)
        file.write(STATUS.pack(*Status(version=1, state=WRITING, journal=0, removals=0)))
    listed = ok(http.get("/v1/tensors")).json()["tensors"]
    assert [tensor["state"] for tensor in listed] == [tensor["name"] for tensor in listed]
    status = ok(http.get("/v1/status")).json()
    assert status["tensors"] == {"empty": 1, "ready": 1, "torn": 1, "damaged": 1}
    assert status["used_bytes"] == 3 * IMAGE.nbytes + 1
    assert 'tensorside_tensors_by_state{state="torn"} 1.0' in ok(http.get("/metrics")).text


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize("on_disk", [False, True])
def test_a_folder_that_is_moved_away_fails_the_probes(
    start_server, shm_path, tmp_path, on_disk, swapped
):
    server = start_server(data_dir=(tmp_path if on_disk else shm_path) / "data")
    http = server.http
    for _ in range(3):  # a reload then needs no thread, and no new file
        load(http, "t", IMAGE)
    moved = server.data_dir.rename(server.data_dir.with_name("moved"))
    if swapped:
        shutil.copytree(moved, server.data_dir)
    for reply in (
        *(http.get(probe) for probe in ("/healthz", "/readyz")),
        *(put(http, name, IMAGE + 1) for name in ("t", "new")),
        http.delete(url("t")),
    ):
        assert "removed or moved" in refused(reply, "busy")
    shutil.rmtree(server.data_dir, ignore_errors=True)
    moved.rename(server.data_dir)
    ok(http.get("/readyz"))
    assert_same(fetch(http, "t"), IMAGE)
    assert "Traceback" not in server.log

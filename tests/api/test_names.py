"""Names, lists and deletes."""

import os

import numpy as np
import pytest

from tests.api.wire import answer_on, begun
from tests.support.api import load, npy, npz, ok, refused, register, url


def listed(http, **query):
    page = ok(http.get("/v1/tensors", params=query)).json()
    return [tensor["name"] for tensor in page["tensors"]], page["next"]


def load_all(http, prefix, names):
    body = npz(**dict.fromkeys(names, np.int8(1)))
    ok(http.post("/v1/load", params={"prefix": prefix}, content=body))


@pytest.mark.parametrize(
    "odd",
    [
        *("/layer1/Conv_output_0", "/data", "/at", "/", "%2F", "%", "%zz", " +b ", "?x=1#y"),
        *("/../../etc", ":0", "ünï/権重🙂", "'\"; --", "<b>\\", "x" * 242, "権" * 242),
    ],
    ids=lambda odd: ascii(odd[:12]),
)
def test_any_printable_name_works(http, name, odd):
    name += odd
    descriptor = load(http, name, np.array([7]))
    assert descriptor["name"] == name
    assert name[:13] not in descriptor["path"]
    assert http.get(url(name, "/at?index=0")).json()["value"] == 7
    assert listed(http, prefix=name) == ([name], None)
    assert http.delete(url(name)).status_code == 204


def test_names_that_only_look_alike_are_different_tensors(http, name):
    names = [name + end for end in ("a/b", "a%2Fb", "A/b", "a+b", "a b", "\u00e9", "e\u0301")]
    for value, each in enumerate(names):
        load(http, each, np.array(value))
    assert [http.get(url(each, "/at")).json()["value"] for each in names] == list(range(7))


@pytest.mark.parametrize(
    "segment", [".", "..", "%2E", "%2e%2E", "", "a%00", "a%0A", "%FF", "%E2%80%AE", "x" * 256]
)
def test_refused_names(server, segment):
    with begun(server, "PUT", f"/v1/tensors/{segment}/data", content_length=0) as sock:
        refused(answer_on(sock), "invalid_request")


@pytest.mark.parametrize("rest", ["/conv", "/at/conv", "//conv", "/conv/", "/data/", "/Data"])
def test_a_slash_may_come_as_it_is(http, name, rest):
    whole = f"/v1/tensors/{name}{rest}"
    ok(http.put(f"{whole}/data", content=npy(np.array(5))))
    assert ok(http.get(whole)).json() == ok(http.get(url(name + rest))).json()
    assert ok(http.get(whole)).json()["name"] == name + rest
    for _ in range(2):
        assert ok(http.get(f"{whole}/at")).json()["value"] == 5
    ok(http.delete(whole))


def test_an_encoded_slash_never_separates(http, name):
    load(http, name, np.array(1))
    for word in ("stats", "at", "data"):
        ok(http.get(url(name, "/at")))
        for slash in ("%2F", "%2f"):
            detail = refused(http.get(f"/v1/tensors/{name}{slash}{word}"), "not_found")
            assert f"{name}/{word}" in detail
    load(http, f"{name}/stats", np.array(2))
    assert ok(http.get(url(f"{name}/stats"))).json()["name"] == f"{name}/stats"
    assert ok(http.get(url(name, "/stats"))).json()["max"] == 1
    assert ok(http.get(url(name, "/stats/stats"))).json()["max"] == 2
    refused(http.get(f"/v1/tensors%2F{name}"), "not_found")


def test_a_routes_word_is_the_route_or_405_and_nothing_redirects(http, name):
    load(http, f"{name}/stats", np.array(2))
    reply = http.delete(url(name, "/stats"))
    refused(reply, "method_not_allowed")
    assert reply.headers["allow"] == "GET"
    ok(http.get(url(f"{name}/stats")))
    assert "named data" in refused(http.get("/v1/tensors/data"), "not_found")
    refused(http.get("/v1/status/"), "not_found")


def test_pages_go_by_name(http, name):
    ends = ["b", "a", "B", "a/1", "é", "c"]
    load_all(http, name, ends)
    names = sorted(name + end for end in ends)
    assert listed(http, prefix=name) == (names, None)
    assert listed(http, prefix=name, limit=3) == (names[:3], names[2])
    assert listed(http, prefix=name, limit=3, after=names[2]) == (names[3:], None)
    assert listed(http, prefix=name, after="a") == (names, None)
    assert listed(http, prefix=f"{name}z") == ([], None)
    refused(http.get("/v1/tensors?limit=0"), "invalid_request")


def test_a_page_holds_a_thousand(http, name):
    load_all(http, name, [f"{number:04}" for number in range(1001)])
    for query in ({}, {"limit": 5000}):
        names, last = listed(http, prefix=name, **query)
        assert (len(names), last) == (1000, f"{name}0999")
    assert listed(http, prefix=name, after=last) == ([f"{name}1000"], None)
    assert http.delete("/v1/tensors", params={"prefix": name}).json() == {"deleted": 1001}


@pytest.mark.parametrize("mark", ["%", "_", "*", "[", "\\", "a"])
def test_a_prefix_is_plain_text(http, name, mark):
    load_all(http, name, [f"{mark}1", "A1", "x1"])
    assert listed(http, prefix=name + mark) == ([f"{name}{mark}1"], None)
    assert http.delete("/v1/tensors", params={"prefix": name + mark}).json() == {"deleted": 1}
    assert listed(http, prefix=name) == ([f"{name}A1", f"{name}x1"], None)


@pytest.mark.parametrize("query", ["", "?prefix="])
def test_a_prefix_delete_needs_a_prefix(http, query):
    assert "prefix" in refused(http.delete(f"/v1/tensors{query}"), "invalid_request")


def test_a_delete_removes_the_file_and_its_shared_memory_name(http, name):
    descriptor = load(http, name, np.ones(3))
    paths = descriptor["path"], "/dev/shm" + descriptor["shm_key"]
    assert os.path.samefile(*paths)
    reply = http.delete(url(name))
    assert (reply.status_code, reply.content) == (204, b"")
    assert not any(map(os.path.exists, paths))
    assert name in refused(http.get(url(name, "/at?index=0")), "not_found")
    refused(http.delete(url(name)), "not_found")


def test_sub_tensors_go_before_or_with_their_parent(http, name):
    register(http, f"{name}/a", dtype="int8", shape=[4])
    for box in (f"{name}/b", f"{name}-c"):
        register(http, box, parent=f"{name}/a", origin=[1], shape=[2])
    refused(http.delete(url(f"{name}/a")), "in_use")
    assert f"{name}-c" in refused(http.delete(f"/v1/tensors?prefix={name}/"), "in_use")
    assert len(listed(http, prefix=name)[0]) == 3
    assert http.delete(f"/v1/tensors?prefix={name}").json() == {"deleted": 3}


def test_a_damaged_tensor_is_listed_and_can_be_deleted(http, name):
    os.unlink(register(http, name, dtype="int8", shape=[4])["path"])
    refused(http.get(url(name)), "damaged")
    assert http.get(f"/v1/tensors?prefix={name}").json()["tensors"][0]["version"] is None
    ok(http.delete(url(name)))

"""GET /v1/stats and POST /v1/compare."""

import fcntl
from contextlib import ExitStack

import numpy as np
import pytest

from tests.support.api import load, npz, ok, refused, register, url

X, Y, Z = np.random.default_rng(0).normal(size=(3, 1, 4, 5, 6)).astype("f4")
SPOILED = np.where(X[0, 1, 2, 3] == X, np.nan, X)


class Runs:
    """Two prefixes of a test's own."""

    def __init__(self, http, name):
        self.http, self.a, self.b = http, f"{name}/a/", f"{name}/b/"

    def load(self, ours, theirs=None):
        for prefix, arrays in ((self.a, ours), (self.b, theirs)):
            if arrays:
                ok(self.http.post("/v1/load", params={"prefix": prefix}, content=npz(**arrays)))

    def stats(self, **query):
        return ok(self.http.get("/v1/stats", params={"prefix": self.a, **query})).json()

    def ask(self, body=None, **query):
        query = {"prefix": self.a, "with": self.b, **query}
        return self.http.post("/v1/compare", params=query, json=body)

    def compare(self, body=None, **query):
        return ok(self.ask(body, **query)).json()

    def names(self, found):
        pairs = found["pairs"]
        return [(p["name"].removeprefix(self.a), p["with"].removeprefix(self.b)) for p in pairs]


@pytest.fixture
def runs(http, name):
    return Runs(http, name)


def test_statistics_of_a_run_are_those_of_its_tensors_in_order(http, runs):
    runs.load({"z": X, "m": SPOILED, "a": X * np.inf, "ids": np.arange(3)})
    found = runs.stats(bins=4, top=2)
    assert [one["name"] for one in found["tensors"]] == [runs.a + x for x in ("z", "m", "a", "ids")]
    assert found["first_nonfinite"] == runs.a + "m"
    for one in found["tensors"]:
        described = http.get(url(one["name"])).json()
        alone = http.get(url(one["name"], "/stats?bins=4&top=2")).json()
        assert one == alone | {
            key: described[key] for key in ("name", "id", "dtype", "shape", "layout")
        }
    assert runs.stats(prefix=runs.b) == {"tensors": [], "first_nonfinite": None}


def test_a_tensor_without_figures_has_an_error(http, runs):
    register(http, runs.a + "unwritten", dtype="float32", shape=[2])
    register(http, runs.a + "q", dtype="int8", shape=[1, 1, 2], quantization={"scale": 0.5}, fill=4)
    runs.load({"x": X, "ids": np.arange(3)})
    found = runs.stats(c=1, layout="NCHW", dequantize=True)
    unwritten, quantized, x, ids = found["tensors"]
    assert (unwritten["error"]["code"], "count" in unwritten) == ("not_loaded", False)
    assert (quantized["max"], quantized["dequantized"]) == (2, True)
    assert x["max"] == X[:, 1].max()
    assert "no layout" in ids["error"]["detail"]
    refused(http.get("/v1/stats", params={"prefix": runs.a, "bins": 10**6}), "too_large")


def test_runs_pair_by_names_in_the_first_one_s_order(http, runs):
    runs.load({"z": X, "m": Y * 1.001, "a": -Z, "b": -X}, {"a": Z, "b": X, "m": Y, "z": X})
    found = runs.compare()
    assert runs.names(found) == [(name, name) for name in "zmab"]
    assert (found["close"], found["first"]) == (False, runs.a + "m")
    assert runs.compare(min_snr=40)["first"] == runs.a + "a"
    alone = http.post(url(runs.a + "m", "/compare"), params={"with": runs.b + "m"}).json()
    assert alone.items() <= found["pairs"][1].items()
    assert runs.compare(rtol=2.1, index="0,1")["close"]


def test_the_largest_drop_is_where_the_fault_lies(runs):
    runs.load({"a": X, "b": Y * 1.000001, "c": -Z, "d": -X}, {"a": X, "b": Y, "c": Z, "d": X})
    assert runs.compare()["largest_drop"] == runs.a + "c"


def test_a_name_on_one_side_makes_runs_differ(runs):
    runs.load({"x": X, "ours": Y}, {"theirs": Y, "x": X})
    found = runs.compare()
    assert (found["close"], found["first"]) == (False, None)
    assert (found["only"], found["only_with"]) == ([runs.a + "ours"], [runs.b + "theirs"])
    assert runs.compare(common=True)["close"]


def test_nothing_to_compare_is_never_close(runs):
    runs.load({"x": X, "empty": np.zeros((0, 2))})
    assert runs.b in refused(runs.ask(), "not_found")
    runs.load({}, {"y": np.ones(3)})
    assert not runs.compare(common=True)["close"]
    runs.load({}, {"empty": np.zeros((0, 2))})
    assert not runs.compare(common=True)["close"]
    runs.load({}, {"x": X})
    assert runs.compare(common=True)["close"]
    assert "no elements" in runs.compare(index="0:0")["pairs"][0]["error"]["detail"]


def test_a_pair_that_cannot_be_compared_has_an_error(http, runs):
    runs.load({"same": X, "shape": X, "unwritten": X}, {"same": X, "shape": X.T})
    register(http, runs.b + "unwritten", dtype="float32", shape=X.shape)
    found = runs.compare(min_snr=-100)
    assert [pair["close"] for pair in found["pairs"]] == [True, False, False]
    assert [pair["error"]["code"] for pair in found["pairs"][1:]] == [
        "shape_mismatch",
        "not_loaded",
    ]
    assert (found["close"], found["first"]) == (False, runs.a + "shape")


def test_a_map_pairs_just_its_names(runs):
    runs.load({"x": X, "y": Y, "z": Z}, {"p": Y, "q": X, "z": X})
    found = runs.compare({"pairs": {"y": "p", "x": "q"}})
    assert (found["close"], runs.names(found)) == (True, [("x", "q"), ("y", "p")])
    for typo in ({"x": "q", "y": "typo"}, {"x": "q", "typo": "p"}):
        found = runs.compare({"pairs": typo})
        assert (found["close"], found["pairs"][1]["error"]["code"]) == (False, "not_found")
    for body in ({"pairs": {}}, {"pairs": {"x": 1}}, {"x": "q"}, ["x"]):
        refused(runs.ask(body), "invalid_request")
    refused(runs.ask({"pairs": {"x": "q"}}, match="values"), "invalid_request")
    refused(runs.ask(min_snr=40, rtol=1), "invalid_request")


def test_a_run_inside_another_is_not_compared_with_itself(http, runs):
    runs.load({"x": X, "ref/y": Y})
    found = runs.compare(match="values", **{"with": runs.a + "ref/"})
    assert not found["close"]
    assert [pair["name"] for pair in found["pairs"]] == [runs.a + "x"]


def test_runs_pair_by_values_across_layouts_and_quantization(http, runs):
    runs.load({}, {"conv": Z, "norm": X, "relu": Y, "outputs/0": Y})
    steps = {"scale": [0.03] * 4, "axis": 3}
    register(http, runs.a + "node1", dtype="int8", shape=[1, 5, 6, 4], quantization=steps)
    load(http, runs.a + "node1", X, layout="NCHW", quantize=True)
    for name in ("node2", "outputs/0"):
        load(http, runs.a + name, Y.transpose(0, 2, 3, 1), layout="NHWC")
    for name in ("conv", "norm", "relu", "outputs/0"):
        array = {"conv": Z, "norm": X}.get(name, Y)
        load(http, runs.b + name, array, layout="NCHW", replace=True)
    found = runs.compare(match="values", min_snr=30)
    assert runs.names(found) == [("node1", "norm"), ("node2", "relu"), ("outputs/0", "outputs/0")]
    assert (found["close"], found["only_with"], found["suspects"]) == (True, [runs.b + "conv"], [])


@pytest.mark.parametrize(
    ("longer", "reason"),
    [
        ({"extra": np.ones(3), "x": X, "y": Y}, None),
        ({"x": X, "mask": np.full(3, -np.inf), "y": Y}, None),
        ({"x": X, "y": Y, "extra": X}, None),
        ({"x": X, "extra": np.full(3, np.nan), "y": Y}, "NaN"),
        ({"x": X, "y": Y, "extra": Z}, "last"),
        ({"x": X, "y": Y, "extra": np.ones(3)}, "last"),
        ({"x": X, "y": Y, "outputs/0": Y}, "output"),
    ],
)
@pytest.mark.parametrize("swapped", [False, True])
def test_an_unpaired_tensor_that_may_be_a_fault_fails(runs, longer, reason, swapped):
    shorter = {"p": X, "q": Y}
    runs.load(*((shorter, longer) if swapped else (longer, shorter)))
    found = runs.compare(match="values")
    assert (found["close"], found["first"]) == (reason is None, None)
    assert [reason in suspect["reason"] for suspect in found["suspects"]] == [True] * bool(reason)


def test_outputs_pair_by_name_whatever_their_values(runs):
    runs.load({"x": X, "outputs/0": Y, "outputs/1": Z}, {"p": X, "outputs/0": Z, "outputs/1": Y})
    assert runs.compare(match="values")["first"] == runs.a + "outputs/0"


@pytest.mark.parametrize("shape", [Y.shape, (3,)])
def test_an_unreadable_tensor_fails_whether_it_pairs_or_not(http, runs, shape):
    runs.load({"x": X}, {"p": X, "q": Y, "r": Z})
    register(http, runs.a + "y", dtype="float32", shape=shape)
    runs.load({"z": Z})
    found = runs.compare(match="values")
    assert not found["close"]
    assert runs.a + "y" in (found["first"], *(one["name"] for one in found["suspects"]))


def test_a_locked_tensor_is_an_error_and_a_locked_run_is_busy(start_server):
    runs = Runs(start_server("--max-lock-seconds", 0.05).http, "t")
    runs.load(dict.fromkeys("wxyz", X), dict.fromkeys("wxyz", X))
    with ExitStack() as held:
        for name in "xyz":
            path = runs.http.get(url(runs.a + name)).json()["path"]
            fcntl.flock(held.enter_context(open(path, "rb")), fcntl.LOCK_EX)
            if name == "x":
                found = runs.compare()
                assert (found["close"], found["pairs"][1]["error"]["code"]) == (False, "busy")
                assert runs.stats()["tensors"][1]["error"]["code"] == "busy"
        refused(runs.ask(), "busy")

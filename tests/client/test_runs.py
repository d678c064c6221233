"""Whole runs, and how results print."""

import pickle

import ml_dtypes
import numpy as np
import pytest

from tensorside_client import errors
from tests.support.api import assert_same, counting

RNG = np.random.default_rng(0)
LAYERS = {f"layer{at}": RNG.standard_normal((1, 4, 5, 3), np.float32) for at in range(30)}


def noisy(array, amount):
    return (array * (1 + amount * RNG.standard_normal(array.shape))).astype(np.float32)


@pytest.fixture
def runs(client, name):
    """The first run goes wrong at layer12."""
    ours = {k: noisy(x, 1e-4 if at < 12 else 0.1) for at, (k, x) in enumerate(LAYERS.items())}
    client.load_many(ours, prefix=f"{name}/a/", layout="NHWC")
    client.load_many(LAYERS, prefix=f"{name}/b/", layout="NHWC")
    return f"{name}/a/", f"{name}/b/"


def test_a_comparison_of_runs_prints_its_verdict_last(client, runs):
    found = client.compare(*runs, min_snr=40)
    assert not found and found.first == found.largest_drop == runs[0] + "layer12"
    lines = str(found).splitlines()
    assert len(lines) == 32 and lines[-1] == "different: 18 of 30 layers, first layer12"
    assert lines[13].endswith("<-- first to diverge, largest drop") and "(n=0, h=" in lines[13]
    assert "FAILED" not in lines[0] and "FAILED" in str(client.compare(*runs))
    short = repr(found).splitlines()
    assert len(short) < 15 and lines[13] in short and short[-1] == lines[-1]
    passing = client.compare(*runs, min_snr=10)
    assert passing and str(passing).endswith("\nclose: 30 layers")
    assert str(pickle.loads(pickle.dumps(found))) == str(found)


def test_pairing_by_values_and_by_a_map(client, runs, name):
    renamed = {f"node_{key}": array for key, array in list(LAYERS.items())[10:]}
    client.load_many(renamed, prefix=(third := f"{name}/c/"), layout="NHWC")
    unpaired = str(client.compare(third, runs[1])).splitlines()
    assert len(unpaired) == 3 and "20 tensors" in unpaired[0] and 'match="values"' in unpaired[2]
    found = client.compare(third, runs[1], match="values")
    assert found and str(found).splitlines()[1].split()[:3] == ["ok", "node_layer10", "layer10"]
    assert client.compare(third, runs[1], pairs={"node_layer11": "layer11"})
    crossed = client.compare(third, runs[1], pairs={"node_layer11": "layer12"})
    assert not crossed and str(crossed).endswith("first node_layer11 (layer12)")
    client.load(third + "lost", [np.nan])
    assert "lost" in str(client.compare(third, runs[1], match="values")).splitlines()[-1]


def test_statistics_of_a_run(client, runs):
    client[runs[0] + "layer20"][0, 1, 2, 0] = np.inf
    client.register(runs[0] + "unwritten", shape=[1], dtype="int8")
    found = client.stats(runs[0], c=0)
    assert found.first_nonfinite == runs[0] + "layer20"
    assert [tensor.get("count") for tensor in found.tensors] == [20] * 30 + [None]
    assert "1 +inf! first at (n=0, h=1, w=2, c=0)" in repr(found)
    verdict = str(found).splitlines()[-1]
    assert f"first {runs[0]}layer20" in verdict and f"first {runs[0]}unwritten" in verdict
    assert str(client.stats(runs[1])).endswith("all finite: 30 tensors")


def test_names_stay_text(client, name):
    odd = "<img src=x>$a$"
    for prefix in ("a/", "b/"):
        client.load_many({odd: [1.0]}, prefix=name + prefix)
    for result in (client.stats(name), client.compare(name + "a/", name + "b/")):
        page = result._repr_html_()
        assert "&lt;img src=x&gt;" in page and "<img" not in page and "$a$" not in page
    client.load("NaN", [np.nan])
    found = client.stats("NaN")
    client.delete("NaN")
    assert found.first_nonfinite == found.tensors[0].name == "NaN"


def test_a_snapshot_and_a_saved_run(client, name, tmp_path):
    arrays = {"z": counting((3,), "int8"), "a/b": np.ones((), ml_dtypes.bfloat16), "e": np.zeros(0)}
    arrays["map"] = counting((1, 2, 3, 4))
    client.load_many(arrays, prefix=f"{name}/", layout="NCHW")
    found = client.snapshot(f"{name}/")
    assert list(found) == list(arrays)
    for key, array in arrays.items():
        assert_same(found[key], array)
    client.save(path := tmp_path / "run.safetensors", prefix=f"{name}/")
    client.load_many({"stale": 1, "map": 2}, prefix=f"{name}2/")
    loaded = client.load_many(path, prefix=f"{name}2/", prune=True)
    assert repr(loaded) == "<Loaded 4 tensors>" and client[f"{name}2/map"].layout == "NCHW"
    assert list(client.snapshot(f"{name}2/")) == list(arrays)
    with pytest.raises(errors.InvalidRequest, match="safetensors"):
        client.save(tmp_path / "run.npz", prefix=f"{name}/")


def test_assert_close_says_where_and_how_much(client, name):
    array = counting((1, 4, 5, 3))
    tensor = client.load(name, array, layout="NHWC")
    tensor.assert_close(array)
    array[0, 3, :2, 2] += [0.25, 0.5]
    tensor.assert_close(array, atol=0.5)
    with pytest.raises(AssertionError) as caught:
        tensor.assert_close(array)
    for part in [name, "2 of 60", "51.0 for 51.5, at (n=0, h=3, w=1, c=2)", "atol needed", "c=2 ("]:
        assert part in str(caught.value)
    with pytest.raises(AssertionError, match="below 90 dB"):
        tensor.assert_close(array, min_snr=90)
    with pytest.raises(AssertionError, match='layout="NCHW"'):
        tensor.assert_close(array.transpose(0, 3, 1, 2))


def test_default_tolerances_are_the_services(client, name):
    assert not client.load(name, [128001]).compare([128000])
    assert not client.load(name + "f", [0.0]).compare([2e-9])


def test_one_tensors_results_print_briefly(client, name):
    tensor = client.load(name, counting((1, 2, 2, 500)), layout="NHWC")
    found = tensor.stats(by="c", bins=4)
    assert len(str(found).splitlines()) == 502 and len(repr(found).splitlines()) < 10
    assert repr(tensor.compare(tensor.read())) == "close: 2,000 elements"

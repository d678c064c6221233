"""--watch: tensors' values as metrics."""

import math
import os
import time
from fcntl import LOCK_EX

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from app.settings import Settings
from tests.sharing.trailer import locked, write_silently
from tests.support.api import load, ok, register, url
from tests.support.server import wait_until

PREFIX = "tensorside_tensor_"


def watched(server):
    """By tensor, and then by metric."""
    found = {}
    for family in text_string_to_metric_families(ok(server.http.get("/metrics")).text):
        for sample in family.samples:
            if sample.name.startswith(PREFIX):
                figures = found.setdefault(sample.labels["tensor"], {})
                figures[sample.name.removeprefix(PREFIX)] = sample.value
    return found


def at_version(server, name, version):
    def figures():
        found = watched(server).get(name, {})
        return found if found.get("version") == version else None

    return wait_until(figures)


def test_each_version_is_measured_as_numpy_would(start_server):
    server, name = start_server("--watch", "out/", "--watch", "q"), 'out/a "b" \\ é'
    values = np.random.default_rng(0).normal(3, 2, (50, 40)).astype(np.float32)
    values[0, :12], values[1, 0] = np.nan, -np.inf
    load(server.http, "other", values)
    tensor = load(server.http, name, values)
    finite, figures = values[np.isfinite(values)].astype(float), at_version(server, name, 1)
    assert (figures["nonfinite"], figures["nonfinite_versions_total"]) == (13, 1)
    assert (figures["mean"], figures["std"]) == pytest.approx((finite.mean(), finite.std()))

    os.utime(tensor["path"], (0, 0))
    time.sleep(0.05)
    written = time.time()
    write_silently(tensor, np.nan)
    figures = at_version(server, name, 2)
    assert figures["nonfinite"] == 2000 and math.isnan(figures["mean"])
    assert figures["age_seconds"] <= time.time() - written + 0.02

    load(server.http, name, np.arange(3), replace=True)
    figures = at_version(server, name, 3)
    assert (figures["nonfinite"], figures["mean"], figures["nonfinite_versions_total"]) == (0, 1, 2)

    steps = {"scale": 0.5, "zero_point": 2}
    register(server.http, "q", dtype="int8", shape=[2], quantization=steps, fill=10)
    assert at_version(server, "q", 1)["mean"] == 4
    ok(server.http.delete(url(name)))
    wait_until(lambda: set(watched(server)) == {"q"})
    assert "Traceback" not in server.log


def test_one_worker_measures_and_another_takes_over(start_server):
    first = start_server("--watch", "")
    load(first.http, "t", np.array([np.nan]))
    at_version(first, "t", 1)
    load(first.http, "t", np.array([np.nan]))
    at_version(first, "t", 2)
    second = start_server("--watch", "")
    assert at_version(second, "t", 2)["nonfinite_versions_total"] == 2
    first.kill()
    load(second.http, "t", np.array([5.0]))
    assert at_version(second, "t", 3)["mean"] == 5


def test_a_limit_or_a_lock_holds_up_no_other_tensor(start_server):
    server = start_server("--watch", "t", "--max-watched", 2)
    tensors = [load(server.http, f"t{number}", np.ones(2, np.float32)) for number in range(3)]
    wait_until(lambda: set(watched(server)) == {"t0", "t1"})
    assert "tensorside_unwatched_tensors 1.0" in server.http.get("/metrics").text
    write_silently(tensors[0], 7)
    with locked(tensors[0], LOCK_EX):
        os.utime(tensors[0]["path"])
        ok(server.http.delete(url("t1")))
        assert at_version(server, "t2", 1)["mean"] == 1
    assert at_version(server, "t0", 2)["mean"] == 7


@pytest.mark.parametrize(("text", "prefixes"), [("a,b/", ["a,b/"]), ('["a", ""]', ["a", ""])])
def test_the_variable_is_a_prefix_or_a_list(monkeypatch, text, prefixes):
    monkeypatch.setenv("TENSORSIDE_WATCH", text)
    assert Settings().watch == prefixes

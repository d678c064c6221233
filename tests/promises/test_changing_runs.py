"""Runs that change while they are compared pass only if they were close at one moment."""

import threading

import numpy as np
import pytest

from core.inspection.tolerance import Tolerance
from core.operations.run_comparison import compare_runs
from core.selection import Selection
from tests.promises.writes import put, put_archive
from tests.support.api import npz

GOOD = dict(zip("xyz", np.random.default_rng(0).normal(size=(3, 8, 9)), strict=True))
PAIRINGS = [{}, {"common": True}, {"match": "values"}, {"names": {name: name for name in GOOD}}]


def compare_while(store, meanwhile, **pairing):
    """`meanwhile` happens once, after x is compared and before z is."""
    pending = [meanwhile]

    def pack(pair):
        if pair.name == "a/y" and pending:
            pending.pop()()
        return pair

    return compare_runs(store, "a/", "b/", Selection(), Tolerance(), pack, **pairing)


@pytest.fixture(autouse=True)
def equal_runs(store):
    for prefix in ("a/", "b/"):
        put_archive(store, npz(**GOOD), prefix)


@pytest.mark.parametrize("pairing", PAIRINGS)
@pytest.mark.parametrize("side", ["a/", "b/"])
@pytest.mark.parametrize("replace", [False, True])
def test_the_good_halves_of_two_bad_runs_do_not_pass(store, other, side, replace, pairing):
    put(store, side + "z", GOOD["z"] * 1.01)
    archive = npz(x=GOOD["x"] * 1.01, z=GOOD["z"])
    found = compare_while(
        store, lambda: put_archive(other, archive, side, replace=replace), **pairing
    )
    assert (found.close, found.first) == (False, "a/x")


@pytest.mark.parametrize(
    "change",
    [
        lambda store: put(store, "a/x", GOOD["x"].T, replace=True),
        lambda store: store.delete("b/x"),
        lambda store: put(store, "b/new", GOOD["x"]),
    ],
)
def test_a_run_whose_tensors_change_meanwhile_does_not_pass(store, other, change):
    assert not compare_while(store, lambda: change(other)).close


@pytest.mark.parametrize("pairing", PAIRINGS)
def test_a_pair_that_is_rewritten_names_its_last_version(store, other, pairing):
    found = compare_while(store, lambda: put(other, "a/x", GOOD["x"]), **pairing)
    assert found.close
    assert [pair.outcome.version for pair in found.pairs] == [2, 1, 1]


def test_runs_that_keep_changing_and_stay_close_pass(store, other):
    done = threading.Event()

    def rewrite():
        while not done.is_set():
            put_archive(other, npz(**GOOD), "a/")

    writer = threading.Thread(target=rewrite)
    writer.start()
    try:
        verdicts = [compare_while(store, lambda: None) for _ in range(50)]
    finally:
        done.set()
        writer.join()
    for found in verdicts:
        assert found.close
        assert len({pair.outcome.version for pair in found.pairs}) == 1

"""Promise 4: a read is one version, whole, across threads and workers."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.harness.process_group import kill_group
from benchmarks.soak.history import Event, faults
from benchmarks.soak.latency import worst_point_reads
from benchmarks.soak.mixed_load import soak
from core import Selection, define
from core.errors import Conflict, NotFound, OutOfBounds
from core.features.gather import GatherOptions
from core.operations.features import gather
from core.operations.writing import write_element
from core.precondition import Precondition, TensorRef
from core.storage import disk
from tests.promises.writes import (
    BOX,
    NEW,
    OLD,
    ROWS,
    SHAPE,
    assert_nothing_leaked,
    assert_state,
    populate,
    put,
    put_archive,
    put_rows,
    put_while,
    state,
)
from tests.support.api import npz

FILES = {
    "C": NEW,
    "Fortran": np.asfortranarray(NEW),
    "big-endian Fortran": np.asfortranarray(NEW.astype(">f4")),
}


@pytest.mark.parametrize("order", FILES)
def test_a_first_load_that_loses_the_name_becomes_a_reload(store, other, order):
    loaded = put_while(store, "t", FILES[order], lambda: put(other, "t", OLD))
    assert (loaded.version, loaded.created) == (2, False)
    assert_state(other, "t", 2, NEW)
    assert_nothing_leaked(store, other)


@pytest.mark.parametrize("order", FILES)
def test_a_reload_whose_tensor_is_deleted_becomes_a_first_load(store, other, order):
    put(store, "t", OLD)
    assert put_while(store, "t", FILES[order], lambda: other.delete("t")).created
    assert_state(other, "t", 1, NEW)
    assert_nothing_leaked(store, other)


@pytest.mark.parametrize("order", FILES)
def test_a_load_follows_the_layout_of_a_tensor_registered_meanwhile(store, other, order):
    nchw = define("f4", (1, 4, 20, 20), layout="NCHW", padding="auto")
    put_while(store, "t", FILES[order], lambda: other.register("t", nchw), layout="NHWC")
    assert_state(other, "t", 1, NEW.transpose(0, 3, 1, 2))


def test_values_cast_for_one_tensor_never_reach_another(store, other):
    put(store, "t", OLD.astype("f2"))
    with pytest.raises(Conflict):
        put_while(store, "t", NEW / 3, lambda: put(other, "t", OLD, replace=True), cast=True)
    assert_state(store, "t", 2, OLD)


def test_if_version_is_judged_at_the_commit(store, other):
    put(store, "t", OLD)
    with pytest.raises(Conflict, match="version 2"):
        put_while(store, "t", NEW, lambda: put(other, "t", OLD), if_version=1)
    assert_state(store, "t", 2, OLD)


def test_a_mapped_tensor_is_not_served_after_another_worker_replaced_it(store, other):
    populate(store)
    assert_state(store, "padded/box", 1, OLD[BOX])
    other.delete("padded/box")
    with pytest.raises(NotFound):
        store.read("padded/box")
    assert_state(store, "dense", 1, OLD)
    put(other, "dense", NEW[ROWS], replace=True)
    assert_state(store, "dense", 2, NEW[ROWS])
    other.register_sub_tensor("padded/box", "padded", (0, 5, 0, 0), OLD[ROWS].shape)
    assert_state(store, "padded/box", 1, OLD[ROWS])


def test_racing_writes_make_each_version_once(store, other):
    def write(number):
        worker = (store, other)[number % 2]
        if number % 3:
            return put(worker, "a", np.full(SHAPE, number, "f4")).version, number
        names = ["a", "b"][:: 1 if number % 4 < 2 else -1]  # opposite orders must not deadlock
        archive = npz(**dict.fromkeys(names, np.full(SHAPE, number, "f4")))
        return put_archive(worker, archive).loaded[names.index("a")].version, number

    with ThreadPoolExecutor(8) as threads:
        numbers = dict(threads.map(write, range(120)))
    assert sorted(numbers) == list(range(1, 121))
    assert_state(store, "a", 120, np.full(SHAPE, numbers[120], "f4"))
    assert_nothing_leaked(store, other)


def test_if_version_loses_no_increment(store, other):
    put(store, "count", np.array(0))

    def add_one(number):
        worker = (store, other)[number % 2]
        while True:
            version, value = state(worker, "count")
            try:
                count = TensorRef("count", Precondition(version))
                return write_element(worker, count, Selection(index=()), int(value) + 1)
            except Conflict:
                continue

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(add_one, range(100)))
    assert_state(store, "count", 101, np.array(100))


def test_racing_scatters_lose_no_row_and_show_no_half(store, other):
    put(store, "t", np.zeros((80, 600), "i4"))

    def write_and_read(number):
        worker, rows = (store, other)[number % 2], [number, 79 - number]
        version = put_rows(worker, "t", rows, np.full((2, 600), number + 1, "i4")).version
        table, stamp = gather(worker, TensorRef("t"), np.arange(80), GatherOptions(), np.empty)
        assert np.array_equal(table, table[::-1])
        assert np.count_nonzero(table) == (stamp.version - 1) * 2 * 600
        return version

    with ThreadPoolExecutor(8) as threads:
        assert sorted(threads.map(write_and_read, range(40))) == list(range(2, 42))
    assert state(store, "t")[1][:40, 0].tolist() == list(range(1, 41))
    assert_nothing_leaked(store, other)


def test_a_scatter_is_checked_against_the_tensor_that_it_meets(store, other):
    def shrink():
        put(other, "t", OLD[0, :5], replace=True)

    first = put(store, "t", OLD[0])
    with pytest.raises(OutOfBounds):
        put_rows(store, "t", [19], NEW[0, :1], shrink)
    with pytest.raises(Conflict):
        put_rows(store, "t", [0], NEW[0, :1], if_id=first.entry.id)
    with pytest.raises(Conflict, match="version 3"):
        put_rows(store, "t", [0], NEW[0, :1], shrink, if_version=2)
    assert_state(store, "t", 3, OLD[0, :5])
    with pytest.raises(NotFound):
        put_rows(store, "t", [0], NEW[0, :1], lambda: other.delete("t"))
    assert_nothing_leaked(store, other)


def test_two_workers_under_mixed_load_and_kills(shm_path):
    report = soak(shm_path, seconds=5, kill_every_seconds=0.5)
    assert report.faults == []
    assert min(report.writes, report.reads, report.kills) > 0


def test_a_killed_service_keeps_no_lock(tmp_path):
    """Or the soak takes a dying worker's journal for a leak. Much memory makes the dying slow."""
    leader_of_a_slow_worker = """
        import fcntl, os, sys, threading, time
        if not os.fork():
            fcntl.flock(os.open(sys.argv[1], os.O_RDONLY), fcntl.LOCK_EX)
            memory = b"x" * (200 << 20)
            threading.Thread(target=time.sleep, args=[60]).start()
            print(flush=True)
        time.sleep(60)
    """
    command = [sys.executable, "-c", textwrap.dedent(leader_of_a_slow_worker), tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as leader:
        leader.stdout.readline()
        kill_group(leader)
    assert disk.try_flock(disk.open_file(tmp_path, os.O_RDONLY))


_SOUND = [
    Event(True, 1, 2, True, {"a": 1}, 1),
    Event(True, 3, 4, True, {"a": 2}, 2),
    Event(False, 5, 6, True, {"a": 2}, 2),
]


@pytest.mark.parametrize(
    ("at", "change", "fault"),
    [
        (2, {"stamps": {"a": 1}, "version": None}, "overwritten"),
        (2, {"stamps": {"a": 9}}, "two contents"),
        (2, {"version": 1}, "came after"),
        (1, {"version": 1}, "made twice"),
        (2, {"version": 3}, "no answered write"),
    ],
)
def test_the_soak_notices(at, change, fault):
    assert list(faults(_SOUND)) == []
    assert fault in str(
        list(faults([*_SOUND[:at], replace(_SOUND[at], **change), *_SOUND[at + 1 :]]))
    )


def test_point_reads_are_answered_beside_each_kind_of_large_work(shm_path):
    reads = {label: count for label, _, count, _ in worst_point_reads(shm_path, mebibytes=16)}
    assert {"first load", "download", "statistics", "delete"} <= reads.keys()
    assert sum(reads.values()) > 0

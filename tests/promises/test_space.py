"""A full file system or a spent capacity gives no_space, never SIGBUS; a delete still works."""

import errno
import itertools
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

from core import define
from core.errors import BadFile, NoSpace
from core.formats.stream import Stream
from core.storage import Store
from tests.promises.io_hook import Child, die
from tests.promises.writes import (
    WRITES,
    assert_nothing_leaked,
    assert_state,
    held_files,
    outcome,
    populate,
    put,
    put_while,
)
from tests.support.api import assert_same, fetch, load, npy, npz, ok, refused, url
from tests.support.server import Server, wait_until

MIB = 1 << 20


def mebibytes(count, value=1):
    return np.full(int(count * MIB), value, "u1")


@pytest.fixture
def small_tmpfs(tmp_path):
    command = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", tmp_path]
    if subprocess.run(command, capture_output=True).returncode:
        pytest.skip("only root can mount the small tmpfs that this test fills")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def fill_up(folder, leave_bytes=0):
    """As another program would."""
    with open(folder / "filler", "ab", buffering=0) as filler:
        with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
            while True:
                filler.write(bytes(MIB))
        filler.truncate(filler.tell() - leave_bytes)


@pytest.mark.parametrize("kind", WRITES)
def test_each_write_with_ever_more_pages_free(small_tmpfs, kind):
    with Store(small_tmpfs / "data") as store:
        populate(store)
    with Store(small_tmpfs / "data") as store:
        for pages in itertools.count():
            fill_up(small_tmpfs, pages * 4096)
            with suppress(NoSpace):
                WRITES[kind].run(store)
                break
            assert not kind.startswith("delete")
            assert outcome(store, kind) == "old"
            assert_nothing_leaked(store)
        assert outcome(store, kind) == "new"
        assert_nothing_leaked(store)


def test_tensors_that_fill_the_file_system_can_all_be_deleted(small_tmpfs):
    with Store(small_tmpfs / "data") as store:
        fill_up(small_tmpfs, 4 * MIB)
        with pytest.raises(NoSpace):
            for count in itertools.count():
                store.register(f"{count * 7919 % 1000:0200}{count}", define("u1", (1,)))
        fill_up(small_tmpfs)
        assert store.delete_prefix("0") == count > 100
        assert_nothing_leaked(store)


def test_deletes_work_while_others_keep_asking_for_space(small_tmpfs):
    def keep_asking():
        while not done.is_set():
            with suppress(NoSpace):
                put(other, "large", mebibytes(20))

    done, folder = threading.Event(), small_tmpfs / "data"
    with Store(folder) as store, Store(folder) as other, ThreadPoolExecutor(4) as threads:
        store.register("parent", define("u1", (8,)))
        for number in range(30):
            store.register_sub_tensor(str(number), "parent", (0,), (1,))
        fill_up(small_tmpfs)
        askers = [threads.submit(keep_asking) for _ in range(4)]
        try:
            for number in range(30):
                store.delete(str(number))
        finally:
            done.set()
        assert [asker.result() for asker in askers] == [None] * 4
        assert store.catalog.totals()[0] == 1


def test_the_service_starts_reads_refuses_and_deletes_on_a_full_file_system(small_tmpfs):
    with Store(small_tmpfs / "data") as store:
        put(store, "t", mebibytes(6))
        store.register("unwritten", define("u1", (4 * MIB,)))
    fill_up(small_tmpfs)
    with Server(small_tmpfs / "data", "--workers", 2) as server:
        http, body = server.http, npy(mebibytes(5))
        fill_up(small_tmpfs)
        for request in (
            http.build_request("PUT", url("new"), json={"dtype": "uint8", "shape": [MIB]}),
            http.build_request("PUT", url("new", "/data"), content=body),
            http.build_request("PUT", url("new", "/data"), content=iter([body])),
            http.build_request("PUT", url("t", "/data"), content=npy(mebibytes(6, 2))),
            http.build_request("POST", "/v1/load", content=npz(True, new=mebibytes(5))),
        ):
            assert "delete tensors" in refused(http.send(request), "no_space")
        assert_same(fetch(http, "t"), mebibytes(6))
        ok(http.get("/metrics"))
        ok(http.delete(url("t")))
        load(http, "unwritten", mebibytes(4, 3))
        assert_same(fetch(http, "unwritten"), mebibytes(4, 3))
        assert "Traceback" not in server.log


def capped(folder):
    return Store(folder, capacity_bytes=10 * MIB)


@pytest.fixture
def workers(shm_path):
    with capped(shm_path) as one, capped(shm_path) as two:
        yield one, two


def test_the_capacity_can_be_spent_to_the_byte(workers):
    one, two = workers
    put(one, "a", mebibytes(6))
    put(two, "b", mebibytes(4))
    with pytest.raises(NoSpace, match="raise the store's capacity_bytes"):
        one.register("c", define("u1", (1,)))
    with pytest.raises(NoSpace, match="a reload needs the file's size again"):
        put(one, "b", mebibytes(4, 2))
    one.register_sub_tensor("box", "b", (0,), (8,))
    put(two, "box", np.ones(8, "u1"))
    two.delete("a")
    assert_state(two, "b", put(one, "b", mebibytes(4, 2)).version, mebibytes(4, 2))


def test_a_load_under_way_counts_and_a_warm_journal_gives_way(workers):
    def meanwhile():
        with pytest.raises(NoSpace):
            put(two, "b", mebibytes(3))

    one, two = workers
    put(one, "a", mebibytes(4))
    put_while(one, "a", mebibytes(4, 2), meanwhile)
    assert one.space.staged_bytes() > 3 * MIB
    put(two, "b", mebibytes(6))
    assert one.space.staged_bytes() == 0


def test_racing_loads_never_overspend(workers):
    def try_load(number):
        with suppress(NoSpace):
            return put(workers[number % 2], str(number), mebibytes(3))

    with ThreadPoolExecutor(8) as threads:
        assert 1 <= len([tensor for tensor in threads.map(try_load, range(16)) if tensor]) <= 3
    assert_nothing_leaked(*workers)


def test_cut_and_killed_loads_give_their_space_back(shm_path):
    child = Child(lambda: put_while(capped(shm_path), "a", mebibytes(9), die))
    with capped(shm_path) as store:
        with pytest.raises(BadFile):
            put(store, "a", None, Stream(Stream.of(npy(mebibytes(9))[:-1])))
        assert child.is_killed()
        put(store, "b", mebibytes(10))
        assert_nothing_leaked(store)


def test_no_failed_request_keeps_a_deleted_file(start_server):
    """Its exception may outlive it, with everything that its frames refer to."""
    server = start_server()
    http, values = server.http, np.ones((4, 1024, 1024), "f4")
    body = npy(values)
    for name in ("t", "u"):
        load(http, name, values)
    for method, path, content in [
        ("PUT", url("new", "/data"), iter([body[:-1]])),
        ("PUT", url("t", "/data"), iter([body[:-1]])),
        ("PUT", url("t", "/data?if_version=7"), body),
        ("PUT", url("t", "/at?index=0,0,0&if_version=7"), b'{"value": 1}'),
        ("POST", "/v1/load", npz(new=values, t=values, u=values[0])),
        ("GET", url("t", "/at?index=9,0,0"), b""),
        ("GET", url("t", "/data?format=json"), b""),
        ("GET", url("t", "/stats?by=9"), b""),
        ("GET", url("t", "/image?rgb=true"), b""),
        ("POST", url("t", "/at"), npy(np.full((5000, 3), 9))),
        ("POST", url("t", "/compare?with=u&index=0:0"), b""),
        ("POST", url("t", "/compare"), iter([body[:-1]])),
    ]:
        assert http.request(method, path, content=content).is_client_error, path
    with http.stream("GET", url("t", "/data")):
        pass
    for name in ("t", "u"):
        ok(http.delete(url(name)))
    wait_until(lambda: not held_files(server.process.pid, server.data_dir / "buffers"), 10)

"""Promise 5: a write of many buffers keeps none marked while it waits, and never starves."""

import fcntl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from core.storage.buffers.file import peek_status
from tests.promises.test_stalls import LARGE, neighbours_lock, stalled_download
from tests.promises.writes import NEW, OLD, assert_nothing_leaked, assert_state, put, put_archive
from tests.support.api import assert_same, fetch, load, npz, ok
from tests.support.server import wait_until


@pytest.mark.parametrize("order", ["tu", "ut"])
def test_a_neighbour_that_locks_in_any_order_does_not_deadlock(store, other, order):
    waits = []
    store.on_lock_wait = lambda seconds, first: waits.append(seconds)
    paths = {name: store.folder.buffer_path(put(store, name, OLD).entry.file) for name in "tu"}
    with ThreadPoolExecutor() as threads:
        with neighbours_lock({"path": paths[order[0]]}, fcntl.LOCK_SH):
            reload = threads.submit(put_archive, store, npz(t=NEW, u=NEW))
            wait_until(lambda: waits)
            assert_state(other, order[1], 1, OLD)
            with neighbours_lock({"path": paths[order[1]]}, fcntl.LOCK_SH):
                wait_until(lambda: not peek_status(paths[order[1]], OLD.nbytes).state)
                assert not reload.done()
        reload.result()
    for name in "tu":
        assert_state(other, name, 2, NEW)
    assert_nothing_leaked(store, other)


def test_readers_that_always_overlap_do_not_starve_an_archive(store, other):
    names, stop = list("abcdef"), threading.Event()
    put_archive(store, npz(**dict.fromkeys(names, OLD)))

    def keep_reading(name):
        while not stop.is_set():
            with other.read(name):
                time.sleep(0.02)

    with ThreadPoolExecutor(12) as threads:
        readers = [threads.submit(keep_reading, name) for name in names * 2]
        try:
            for _ in range(3):
                put_archive(store, npz(**dict.fromkeys(names, NEW)))
        finally:
            stop.set()
        for reader in readers:
            reader.result()
    assert_state(other, "f", 4, NEW)


def test_slow_downloads_of_all_members_are_waited_for_together(start_server):
    """One after another, their locks would outlast the wait that is allowed."""
    server = start_server("--max-download-lock-seconds", 1, "--max-lock-seconds", 5)
    names, values = [f"m{number}" for number in range(8)], LARGE[:768]
    for name in names:
        load(server.http, name, values)
    stop = threading.Event()

    def keep_stalling(name):
        with ExitStack() as downloads:
            while not stop.wait(0.4):
                downloads.enter_context(stalled_download(server, name))

    with ThreadPoolExecutor(len(names)) as threads:
        stallers = [threads.submit(keep_stalling, name) for name in names]
        try:
            time.sleep(0.6)
            ok(server.http.post("/v1/load", content=npz(**dict.fromkeys(names, ~values))))
        finally:
            stop.set()
        for staller in stallers:
            staller.result()
    assert_same(fetch(server.http, names[-1]), ~values)

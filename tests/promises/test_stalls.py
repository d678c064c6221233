"""Promise 5, nobody stalls the rest; and the part of promise 4 that is about slow downloads.

Nothing here is timed. Whatever must not wait would wait for longer than the test's client does.
"""

import fcntl
import mmap
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPResponse
from pathlib import Path

import numpy as np
import pytest

from core.errors import Busy
from core.limits import Limits
from core.storage import Store
from core.storage.buffers.file import peek_status
from core.storage.buffers.trailer import PENDING
from core.storage.writes.transaction import Unfinished
from tests.api.wire import answer_on, begun
from tests.promises.writes import (
    NEW,
    OLD,
    assert_nothing_leaked,
    assert_state,
    held_files,
    put,
    put_archive,
)
from tests.support.api import assert_same, fetch, load, npy, npz, ok, refused, url
from tests.support.server import Server, wait_until

LARGE = np.arange(8 << 20, dtype="u4").reshape(2048, 4096)  # more than a socket's buffers hold
NEVER = 3600


@pytest.fixture(scope="module")
def patient(tmp_path_factory):
    """It never gives up on a client; on a disk, so that the disk's paths are tried too."""
    options = "--max-stall-seconds", NEVER, "--max-download-lock-seconds", 0.1
    with Server(tmp_path_factory.mktemp("data"), *options) as running:
        yield running
        assert "Traceback" not in running.log


@contextmanager
def stalled_upload(server, name, array, chunked=False):
    """Gives the socket, and the rest of the body."""
    body = npy(array)
    framing = {"transfer_encoding": "chunked"} if chunked else {"content_length": len(body)}
    with begun(server, "PUT", url(name, "/data"), **framing) as sock:
        sock.sendall(b"%x\r\n" % len(body) * chunked + body[: len(body) // 2])
        yield sock, body[len(body) // 2 :] + b"\r\n0\r\n\r\n" * chunked


@contextmanager
def stalled_download(server, name, query=""):
    with begun(server, "GET", url(name, f"/data?format=raw{query}")) as sock:
        reply = HTTPResponse(sock)
        reply.begin()
        with reply:
            yield reply


@contextmanager
def neighbours_lock(descriptor, mode):
    with open(descriptor["path"], "r+b") as file:
        fcntl.flock(file, mode)
        yield file


@pytest.mark.parametrize("chunked", [False, True])
def test_stalled_uploads_hold_up_nobody(patient, name, chunked):
    http, values = patient.http, LARGE[:128]
    load(http, name, values)
    with ExitStack() as stack:
        uploads = [
            stack.enter_context(stalled_upload(patient, target, values + 1, chunked))
            for target in [name, f"{name}-new"] * 25  # more than a default pool has threads
        ]
        assert_same(fetch(http, name), values)
        assert load(http, name, values + 2)["version"] == 2
        assert load(http, f"{name}-new", values + 2)["version"] == 1
        ok(http.delete(url(name)))
        for sock, rest in uploads[:2]:
            sock.sendall(rest)
            ok(answer_on(sock))
    for target in (name, f"{name}-new"):
        assert_same(fetch(http, target), values + 1)


@pytest.mark.parametrize("query", ["", "&index=::-1"])
@pytest.mark.parametrize("change", ["reload", "delete", "none"])
def test_a_stalled_download_yields_to_writers_and_is_never_mixed(patient, name, query, change):
    http, expected = patient.http, (LARGE[::-1] if query else LARGE).tobytes()
    descriptor = load(http, name, LARGE)
    with stalled_download(patient, name, query) as reply:
        assert ok(http.get(url(name, "/at?index=0,5"))).json()["value"] == 5
        if change == "none":
            with neighbours_lock(descriptor, fcntl.LOCK_EX):
                pass
            assert reply.read() == expected
            return
        load(http, name, ~LARGE) if change == "reload" else ok(http.delete(url(name)))
        received = bytearray()
        with suppress(ConnectionResetError):
            while piece := reply.read(1 << 16):
                received += piece
        assert len(received) < int(reply.headers["content-length"]) == len(expected)
        assert expected.startswith(received)


def test_stalled_clients_are_dropped_and_leave_nothing(start_server):
    server = start_server("--max-stall-seconds", 0.5)
    load(server.http, "t", LARGE)
    with (
        stalled_download(server, "t"),
        stalled_upload(server, "t", ~LARGE) as (reload, _),
        stalled_upload(server, "new", LARGE, chunked=True) as (first_load, _),
    ):
        for sock in (reload, first_load):
            assert "stood still" in refused(answer_on(sock), "bad_file")
        wait_until(lambda: "cut short" in server.log)
        assert_same(fetch(server.http, "t"), LARGE)
        ok(server.http.delete(url("t")))
        buffers = server.data_dir / "buffers"
        wait_until(lambda: not held_files(server.process.pid, buffers))
        assert os.listdir(buffers) == []


def test_a_lock_that_a_neighbour_keeps_gives_busy_for_that_tensor_alone(start_server):
    http = start_server("--max-lock-seconds", 0.2).http
    descriptor, _ = load(http, "t", OLD), load(http, "u", OLD)
    writes = [
        http.build_request("PUT", url("t", "/data"), content=npy(NEW)),
        http.build_request("PUT", url("t", "/at?index=0,0,0,0"), json={"value": 1}),
        http.build_request("POST", "/v1/load", content=npz(new=NEW, t=NEW, u=NEW)),
        http.build_request("DELETE", url("t")),
    ]
    reads = [http.build_request("GET", url("t", tail)) for tail in ("/at?index=0,0,0,0", "/data")]
    for mode, blocked in [(fcntl.LOCK_SH, writes), (fcntl.LOCK_EX, reads + writes)]:
        with neighbours_lock(descriptor, mode):
            for request in blocked:
                assert "neighbour" in refused(reply := http.send(request), "busy")
                assert reply.headers["retry-after"]
            assert_same(fetch(http, "u"), OLD)
            assert ok(http.get(url("t"))).json()["version"] == 1
    assert_same(fetch(http, "t"), OLD)
    refused(http.get(url("new")), "not_found")


def test_a_lock_taken_after_an_archives_commit_holds_up_that_buffer_alone(shm_path, monkeypatch):
    with Store(shm_path, limits=Limits(lock_seconds=0.05)) as store, ExitStack() as locks:
        entries = [put(store, name, OLD).entry for name in "tu"]
        first, second = sorted(entries, key=lambda entry: entry.file)

        def commit_and_lock(*arguments, commit=store.catalog.change):
            path = store.folder.buffer_path(first.file)
            locks.enter_context(neighbours_lock({"path": path}, fcntl.LOCK_SH))
            return commit(*arguments)

        with monkeypatch.context() as patch, pytest.raises(Unfinished):
            patch.setattr(store.catalog, "change", commit_and_lock)
            put_archive(store, npz(t=NEW, u=NEW))
        assert_state(store, second.name, 2, NEW)
        with pytest.raises(Busy):
            store.read(first.name)
        locks.close()
        assert_state(store, first.name, 2, NEW)


def test_requests_that_wait_for_a_lock_leave_the_event_loop_free(start_server):
    server = start_server("--max-lock-seconds", NEVER)
    descriptor, _ = load(server.http, "t", OLD), load(server.http, "u", OLD)
    with ExitStack() as stack:
        with neighbours_lock(descriptor, fcntl.LOCK_EX):
            waiting = [
                stack.enter_context(begun(server, "GET", url("t", tail)))
                for tail in ["/at?index=0,0,0,0", "/data", "/stats", "/image", "/buffer"] * 10
            ]
            load(server.http, "u", NEW)
            assert_same(fetch(server.http, "u"), NEW)
        for sock in waiting:
            ok(answer_on(sock))


def test_overlapping_readers_do_not_starve_a_writer(store):
    def keep_reading():
        while not done.is_set():
            with store.read("t"):
                overlapping.set()
                time.sleep(0.02)

    put(store, "t", OLD)
    done, overlapping = threading.Event(), threading.Event()
    with ThreadPoolExecutor(8) as threads:
        readers = [threads.submit(keep_reading) for _ in range(8)]
        try:
            for _ in range(5):
                overlapping.clear()
                overlapping.wait()
                put(store, "t", NEW)
        finally:
            done.set()
    assert [reader.result() for reader in readers] == [None] * 8
    assert_state(store, "t", 6, NEW)


def test_a_worker_killed_in_mid_write_is_finished_by_the_other(start_server):
    server = start_server("--workers", 2)
    descriptor = load(server.http, "t", values := LARGE)
    with open(descriptor["path"], "rb") as file:
        view = np.frombuffer(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ), "u4", LARGE.size)

    def is_marked():
        return peek_status(descriptor["path"], descriptor["size"]).state & PENDING

    for version in range(2, 100):  # until the writer is caught with its copy begun
        values = values + 1
        with stalled_upload(server, "t", np.asfortranarray(values)) as (sock, rest):
            writer = wait_until(lambda: _holder_of_a_journal(server))
            sock.sendall(rest)
            deadline = time.monotonic() + 60
            while view[0] != values[0, 0]:  # with no pause, which the copy would fit into
                assert time.monotonic() < deadline
            os.kill(writer, signal.SIGSTOP)
            if is_marked():
                os.kill(writer, signal.SIGKILL)
                break
            os.kill(writer, signal.SIGCONT)
            assert ok(answer_on(sock)).json()["version"] == version
    else:
        pytest.fail("the writer was never caught")
    with begun(server, "GET", url("t", "/data?format=raw")) as sock:
        reply = ok(answer_on(sock))
    assert reply.content == values.tobytes()
    assert reply.headers["tensor-version"] == str(version)


def _holder_of_a_journal(server):
    """A worker that keeps a journal locked from one look to the next."""
    holders = []
    for _ in range(2):
        time.sleep(0.02)
        inodes = set()
        for journal in (server.data_dir / "staging").iterdir():
            with suppress(FileNotFoundError):
                inodes.add(f":{journal.stat().st_ino}")
        locks = [line.split() for line in Path("/proc/locks").read_text().splitlines()]
        holders.append({lock[4] for lock in locks if lock[5].endswith(tuple(inodes))})
    return next((pid for pid in server.worker_pids if str(pid) in holders[0] & holders[1]), None)


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_waits_for_no_client(start_server, workers):
    limits = [f"--max-{limit}-seconds={NEVER}" for limit in ("stall", "lock", "download-lock")]
    server = start_server("--workers", workers, *limits)
    load(server.http, "t", LARGE)
    with (
        neighbours_lock(load(server.http, "locked", OLD), fcntl.LOCK_EX),
        begun(server, "GET", url("locked", "/data")),
        begun(server, "DELETE", url("locked")),
        begun(server, "GET", "/healthz") as idle,
        stalled_upload(server, "t", ~LARGE),
        stalled_upload(server, "new", LARGE, chunked=True),
        stalled_download(server, "t"),
    ):
        ok(answer_on(idle))
        assert server.stop() == 0
    assert "Traceback" not in server.log
    with Store(server.data_dir) as store:
        assert_state(store, "t", 1, LARGE)
        assert_state(store, "locked", 1, OLD)
        assert store.catalog.find("new") is None
        assert_nothing_leaked(store)

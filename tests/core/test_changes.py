"""The monitor against a model, with inotify, without it, and when its queue overflows."""

import asyncio
import errno
import os
import random
from pathlib import Path

import numpy as np
import pytest

from core.definition import define
from core.errors import NotFound, TensorError
from core.storage import Store
from core.storage.changes import Monitor, monitor, notifications, sweep
from tests.sharing.trailer import write_silently

INFO, ONE = define("int64", (2,)), np.ones((), np.int64)


@pytest.fixture
def store(shm_path):
    with Store(shm_path / "data") as store:
        yield store


def exhausted():
    raise OSError(errno.EMFILE, "Too many open files")


def run(store, scenario):
    async def main():
        watching = Monitor(store.folder, store.catalog)
        try:
            async with asyncio.timeout(30):
                await scenario(watching)
        finally:
            watching.close()

    asyncio.run(main())


def write(store, name, touch=True):
    entry = store.describe(name).entry
    path = store.folder.buffer_path(entry.file)
    geometry = {"shape": [1], "dtype": "int64", "offset": 0, "strides": [8]}
    write_silently({"path": path, "size": entry.info.size_bytes, **geometry}, 1)
    if touch:
        os.utime(path)


def truth(store, prefix):
    found = store.descriptions(store.catalog.listing(prefix, "name"))
    return {each.entry.name: (each.entry.id, each.version) for each in found if each.version}


def random_step(store, rng):
    name, other = (rng.choice("ab") + rng.choice("123") for _ in range(2))
    action = rng.choice(["register", "fill", "box", "write", "silent", "delete"])
    try:
        if action in ("register", "fill"):
            store.register(name, INFO, fill=ONE if action == "fill" else None)
        elif action == "box":
            store.register_sub_tensor(name, other, [0], [1])
        elif action == "delete":
            store.delete(name)
        else:
            write(store, name, touch=action == "write")
    except TensorError as error:
        assert error.code in ("not_found", "conflict", "in_use")


@pytest.mark.parametrize("has_inotify", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_a_reader_gets_no_version_twice_and_always_the_last(store, monkeypatch, seed, has_inotify):
    monkeypatch.setattr(monitor, "SWEEP_SECONDS", 0.005)
    monkeypatch.setattr(sweep, "MOST_MAPPED", 2)
    monkeypatch.setattr(sweep, "READ_IN_TURN", 1)
    monkeypatch.setattr(monitor, "_SLICE", 2)
    if not has_inotify:
        monkeypatch.setattr(notifications, "INotify", exhausted)
    rng, told = random.Random(seed), set()

    async def scenario(watching):
        for prefix in ("a", "", "b1", "a"):
            async with watching.subscribe(prefix) as subscription:
                known = {c.name: (c.id, c.version) for c in subscription.present()}
                told.clear()
                for _ in range(15):
                    for _ in range(rng.randrange(1, 8)):
                        random_step(store, rng)
                    while known != truth(store, prefix):
                        for change in await subscription.next(0.01):
                            assert change not in told and change.name.startswith(prefix)
                            told.add(change)
                            known.pop(change.name, None)
                            if not change.deleted:
                                known[change.name] = change.id, change.version

    run(store, scenario)


def test_an_overflow_of_the_queue_loses_nothing(store, monkeypatch):
    monkeypatch.setattr(monitor, "SWEEP_SECONDS", 3600)
    room = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    if room > 1 << 20:
        pytest.skip("inotify's queue is too long to fill")
    entries = [store.register(name, INFO, fill=ONE).entry for name in ("x", "y", "t")]

    async def scenario(watching):
        waiting = asyncio.create_task(watching.wait("t", 1, 60))
        await asyncio.sleep(0.01)
        for number in range(room + 1):  # in turns, or the kernel would merge them
            os.utime(store.folder.buffer_path(entries[number % 2].file))
        write(store, "t")
        assert await waiting

    run(store, scenario)


def test_a_waiter_learns_of_a_delete_though_the_name_is_back_at_its_version(store):
    store.register("t", INFO, fill=ONE)

    async def scenario(watching):
        waiting = asyncio.create_task(watching.wait("t", 1, 60))
        await asyncio.sleep(0.01)
        store.delete("t")
        store.register("t", INFO, fill=ONE)
        with pytest.raises(NotFound):
            await waiting

    run(store, scenario)


@pytest.mark.parametrize("has_inotify", [True, False])
def test_a_file_that_is_cut_short_ends_a_wait(store, monkeypatch, has_inotify):
    monkeypatch.setattr(monitor, "SWEEP_SECONDS", 0.001)
    if not has_inotify:
        monkeypatch.setattr(notifications, "INotify", exhausted)
    path = store.folder.buffer_path(store.register("t", INFO, fill=ONE).entry.file)

    async def scenario(watching):
        waiting = asyncio.create_task(watching.wait("t", 1, 60))
        await asyncio.sleep(0.01)
        os.truncate(path, 0)
        assert await waiting

    run(store, scenario)


def test_nothing_runs_or_is_kept_once_nobody_is_interested(store, monkeypatch):
    monkeypatch.setattr(monitor, "SWEEP_SECONDS", 0.005)
    store.register("t", INFO, fill=ONE)

    async def scenario(watching):
        async with watching.subscribe(""):
            assert not await watching.wait("t", 1, 0.02)
        while len(asyncio.all_tasks()) > 1:
            await asyncio.sleep(0.005)
        assert not watching._tracker.buffers and not watching._tracker.latest
        waiting = asyncio.create_task(watching.wait("t", 1, 60))
        await asyncio.sleep(0)
        write(store, "t")
        assert await waiting

    run(store, scenario)

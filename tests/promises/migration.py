"""Opening the folder of format 1, cut at each step. format_1/make.py says what it holds."""

import itertools
import os
import sqlite3
import tarfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np

from core.errors import TensorError
from core.storage import Store, disk
from tests.promises.io_hook import HALF_COPIED, Child, before_each_step, die, dying_at
from tests.promises.power_cut import Disk, restore
from tests.promises.sweeps import kept_open, removed_after
from tests.promises.writes import assert_nothing_leaked, assert_state, rows_of, state

OLD = np.arange(24, dtype="f4").reshape(1, 2, 3, 4)
NEW = OLD + 100
EXPECTED = {  # in the order of registration
    "run/stem": (1, OLD),
    "run/block": (1, OLD),
    "run/head": (2, NEW),
    "marked": (2, NEW),
    "a": (2, NEW),
    "b": (2, NEW),
    "undone": (1, OLD),
    "padded": (1, OLD),
    "padded/box": (1, OLD[:, 1:, 1:]),
    "quantized": (1, np.array([[1, 3], [6, 10]], "i1")),
    "unwritten": None,
    "c": (1, NEW[0, 0]),
    "added": (1, NEW),
}


def unpack(path):
    with tarfile.open(Path(__file__).with_name("format_1") / "folder.tar.gz") as archive:
        archive.extractall(path)
    return path


def assert_whole(store):
    assert list(rows_of(store)) == list(EXPECTED)
    for name, expected in EXPECTED.items():
        if expected is None:
            assert state(store, name) == (0, None)
        else:
            assert_state(store, name, *expected)
    assert_nothing_leaked(store)


def kill_each_step(root):
    for step in itertools.count():
        with removed_after(root / "data", f"killed at step {step}") as path:

            def work(path=path, step=step):
                with dying_at(step):
                    kept_open.append(Store(path))

            unpack(path)
            killed = Child(work).is_killed()
            with Store(path) as store:
                assert_whole(store)
        if not killed:
            return step


def fail_from_each_step(root, error_number):
    for step in itertools.count():
        with removed_after(root / "data", f"failed from step {step}") as path:

            def work(path=path, step=step):
                calls = itertools.count()

                def hook(call, fd):
                    return call != HALF_COPIED and next(calls) >= step and error_number

                with before_each_step(hook), suppress(OSError, sqlite3.Error, TensorError):
                    kept_open.append(Store(path))
                if next(calls) > step:
                    die()

            unpack(path)
            failed = Child(work).is_killed()
            with Store(path) as store:
                assert_whole(store)
        if not failed:
            return step


def cut_power_at_each_step(root):
    path, images = unpack(root / "live"), set()
    model = Disk(path)
    for synced in [path, *path.rglob("*")]:
        model.sync(fd := os.open(synced, os.O_RDONLY))
        os.close(fd)

    def hook(call, fd):
        if call in ("fsync", "fdatasync", HALF_COPIED):
            images.update(model.images())
        if call.endswith("sync"):
            model.sync(fd)

    as_on_a_disk = mock.patch.object(disk, "is_in_memory", lambda path: False)
    with as_on_a_disk, before_each_step(hook), Store(path):
        images.update(model.images())
    for number, image in enumerate(images):
        with removed_after(root / "image", f"image {number}") as restored:
            restore(image, restored)
            with Store(restored) as store:
                assert_whole(store)
    return len(images)

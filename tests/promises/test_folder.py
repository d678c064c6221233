"""Promise 1, a buffer never moves; and folders that are damaged, copied or of a newer version."""

import mmap
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from core import Selection, define
from core.errors import Damaged, Torn, UnusableFolder
from core.operations.writing import write_element
from core.precondition import TensorRef
from core.storage import Store
from core.storage.schema import FORMAT_VERSION
from core.storage.writes.transaction import Unfinished
from tests.promises.writes import (
    BEFORE,
    NEW,
    OLD,
    WRITES,
    assert_nothing_leaked,
    assert_state,
    populate,
    put,
)
from tests.support.api import assert_same
from tests.support.server import ROOT, clean_environment


def path_of(store, name):
    return Path(store.folder.buffer_path(store.catalog.find(name).file))


@pytest.mark.parametrize(
    "kind",
    ["reload", "converting reload", "part", "sub-tensor", "element", "raw buffer", "archive"],
)
def test_a_mapping_made_once_follows_restarts_and_writes(shm_path, kind):
    name = "dense" if "dense" in WRITES[kind].changes else "padded"
    with Store(shm_path) as store:
        populate(store)
        entry, path = store.describe(name).entry, path_of(store, name)
        with open(f"/dev/shm{store.folder.shm_key(entry.file)}", "r+b") as file:
            view, inode = entry.info.view(mmap.mmap(file.fileno(), 0)), os.fstat(file.fileno())
    with Store(shm_path) as store:
        WRITES[kind].run(store)
        assert path_of(store, name) == path
    assert os.path.samestat(path.stat(), inode)
    assert_same(view, WRITES[kind].changes[name][1])


def test_a_new_tensor_never_takes_an_old_ones_path_or_id(store):
    first = put(store, "t", OLD).entry
    store.delete("t")
    second = put(store, "t", OLD).entry
    assert second.file != first.file
    assert second.id > first.id
    assert not os.path.exists(f"/dev/shm/tensorside-{first.file}")


def test_a_copied_folder_does_not_offer_the_originals_shared_memory(store, shm_path):
    file = put(store, "t", OLD).entry.file
    with Store(shutil.copytree(store.folder.path, shm_path / "copy")) as copy:
        assert copy.folder.shm_key(file) is None
        copy.delete("t")
    assert store.folder.shm_key(file) is not None


@pytest.mark.parametrize("keeps_the_old", [False, True])
def test_a_restored_folder_takes_back_its_shared_memory(shm_path, keeps_the_old):
    folder = shm_path / "data"
    with Store(folder) as store:
        entry = put(store, "t", OLD).entry
    backup = shutil.copytree(folder, shm_path / "backup")
    with Store(folder) as store:
        put(store, "t", NEW)
    folder.rename(shm_path / "aside") if keeps_the_old else shutil.rmtree(folder)
    with Store(backup.rename(folder)) as store:
        shared = Path(f"/dev/shm{store.folder.shm_key(entry.file)}").read_bytes()
    assert_same(entry.info.view(shared), OLD)


def test_no_write_is_acknowledged_into_a_file_that_was_swapped(store):
    put(store, "t", OLD)
    assert_state(store, "t", 1, OLD)
    path = path_of(store, "t")
    os.rename(shutil.copy(path, f"{path}.copy"), path)
    with pytest.raises(Damaged, match="swapped"):
        put(store, "t", NEW)
    assert_state(store, "t", 1, OLD)


DAMAGE = {
    "is missing": os.unlink,
    "is too short": lambda path: os.truncate(path, 100),
    "does not end in its trailer": lambda path: path.write_bytes(bytes(path.stat().st_size)),
}


@pytest.mark.parametrize("fault", DAMAGE)
def test_a_damaged_file_fails_its_tensor_alone_which_can_be_deleted(shm_path, fault):
    with Store(shm_path) as store:
        populate(store)
        path = path_of(store, "padded")
    DAMAGE[fault](path)
    with Store(shm_path) as store:
        for name in ("padded", "padded/box"):
            for attempt in (store.read, store.describe):
                with pytest.raises(Damaged, match=f"{name}'s file {path} {fault}; delete"):
                    attempt(name)
        for kind in ("converting reload", "archive"):
            with pytest.raises(Damaged):
                WRITES[kind].run(store)
        versions = {
            tensor.entry.name: tensor.version
            for tensor in store.descriptions(store.catalog.listing("", "name"))
        }
        assert versions == dict.fromkeys(BEFORE, 1) | {"padded": None, "padded/box": None}
        assert_state(store, "dense", *BEFORE["dense"])
        store.delete("padded/box")
        store.delete("padded")
        assert_nothing_leaked(store)
        assert not os.path.exists(f"/dev/shm/tensorside-{path.name}")


@pytest.mark.parametrize("fault", ["is missing", "is too short"])
def test_no_write_is_acknowledged_into_a_file_damaged_while_it_is_mapped(store, fault):
    put(store, "t", OLD)
    assert_state(store, "t", 1, OLD)
    DAMAGE[fault](path_of(store, "t"))
    for attempt in (lambda: put(store, "t", NEW), lambda: store.read("t")):
        with pytest.raises(Damaged, match=fault):
            attempt()
    store.delete("t")
    assert_nothing_leaked(store)


@pytest.mark.parametrize(
    "damage",
    [
        os.unlink,
        lambda path: os.truncate(path, 1000),
        lambda path: path.write_bytes(b"\xff" * path.stat().st_size),
    ],
    ids=["removed", "cut", "garbage"],
)
def test_an_unfinished_write_whose_journal_is_lost_leaves_its_tensor_torn(
    shm_path, monkeypatch, damage
):
    def fail(*_):
        raise OSError("the copy fails")

    with Store(shm_path) as store, monkeypatch.context() as patch:
        put(store, "t", OLD)
        patch.setattr("core.storage.buffers.file.copy", fail)
        with pytest.raises(Unfinished):
            put(store, "t", NEW)
        (journal,) = Path(store.folder.staging).iterdir()
        damage(journal)
    with Store(shm_path) as store:
        with pytest.raises(Torn):
            store.read("t")
        assert_state(store, "t", put(store, "t", NEW).version, NEW)
        assert_nothing_leaked(store)


def _contents(folder):
    files = [path for path in folder.rglob("*") if not path.name.endswith("-shm")]
    return {path: (path.stat().st_mode, path.is_file() and path.read_bytes()) for path in files}


@pytest.mark.parametrize("crashed", [False, True])
def test_a_folder_of_a_newer_version_is_refused_untouched(shm_path, crashed):
    with Store(shm_path / "old") as store:
        populate(store)
    with closing(sqlite3.connect(store.folder.catalog)) as db:
        db.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
        if not crashed:
            db.close()
        folder = shutil.copytree(store.folder.path, shm_path / "new")
    (folder / "staging" / ("0" * 16)).write_bytes(b"a journal of the future")
    (folder / "reserve").unlink()
    folder.chmod(0o755)
    before = _contents(shm_path)
    with pytest.raises(UnusableFolder, match=f"format version {FORMAT_VERSION + 1}"):
        Store(folder)
    assert _contents(shm_path) == before


def test_serve_names_a_catalog_that_is_no_database(shm_path):
    (shm_path / "catalog.sqlite").write_bytes(b"garbage" * 1000)
    before = _contents(shm_path)
    command = [sys.executable, "-m", "app", "serve", "--port=0", f"--data-dir={shm_path}"]
    run = subprocess.run(
        command, cwd=ROOT, env=clean_environment(), capture_output=True, text=True, timeout=60
    )
    assert run.returncode == 1
    assert "catalog.sqlite cannot be read" in run.stderr
    assert _contents(shm_path) == before


def test_an_element_past_4_gib(tmp_path):
    """On a disk, where the buffer is allocated without being written."""
    if shutil.disk_usage(tmp_path).free < 6 << 30:
        pytest.skip("this needs 6 GiB of free disk")
    far, values = Selection(index=(4, 3)), np.arange(20, dtype="i8").reshape(5, 4)
    with Store(tmp_path) as store:
        store.register("t", define("i8", (5, 4), strides=(1 << 30, 16), size=(4 << 30) + 64))
        store.register_sub_tensor("last", "t", (4, 0), (1, 4))
        put(store, "t", values)
        write_element(store, TensorRef("t"), far, -7)
        values[4, 3] = -7
    with Store(tmp_path) as store:
        assert_state(store, "t", 2, values)
        assert_state(store, "last", 2, values[4:])
        on_disk = np.fromfile(path_of(store, "t"), "i8", 1, offset=(4 << 30) + 3 * 16)
        assert on_disk.tolist() == [-7]
        store.delete_prefix("last")
        store.delete("t")

"""A data folder that release 0.1.0 left, with three writes unfinished, opens whole."""

import errno
import sqlite3
from contextlib import closing

import pytest

from core.storage import Store
from core.storage.schema import FORMAT_VERSION
from tests.promises import migration
from tests.promises.migration import NEW, OLD, assert_whole, unpack
from tests.promises.writes import put, rows_of
from tests.support.api import assert_same, fetch, ok, url


def test_it_opens_whole_and_goes_on(shm_path):
    with Store(unpack(shm_path / "data")) as store:
        assert_whole(store)
        highest = max(row.entry.id for row in rows_of(store).values())
        assert put(store, "later", OLD).entry.id > highest
        assert put(store, "run/stem", NEW[:, :1], replace=True).version == 2
        assert list(rows_of(store)) == [*migration.EXPECTED, "later"]
    with closing(sqlite3.connect(store.folder.catalog)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (FORMAT_VERSION,)


def test_two_workers_serve_it(shm_path, start_server):
    http = start_server("--workers", 2, data_dir=unpack(shm_path / "data")).http
    assert_same(fetch(http, "marked", layout="NCHW"), NEW.transpose(0, 3, 1, 2))
    assert fetch(http, "quantized", dequantize=True).tolist() == [[0, 1], [1, 2]]
    box, padded = (ok(http.get(url(name))).json() for name in ("padded/box", "padded"))
    assert (box["parent"], box["origin"]) == ("padded", [0, 1, 1, 0])
    assert padded["padding"] == [[0, 0], [1, 1], [1, 1], [0, 0]]
    assert padded["shm_key"] is not None, "a restored folder's buffers get their names again"


def test_a_kill_at_any_step_loses_nothing(hooked, shm_path):
    assert hooked(migration.kill_each_step, shm_path) > 10


@pytest.mark.parametrize("error", [errno.ENOSPC, errno.EIO])
def test_a_failed_call_at_any_step_loses_nothing(hooked, shm_path, error):
    assert hooked(migration.fail_from_each_step, shm_path, error) > 10


def test_a_power_cut_at_any_step_loses_nothing(hooked, shm_path):
    assert hooked(migration.cut_power_at_each_step, shm_path) > 10

"""Every kind of write, the folder that each starts from, and what NumPy says it must give."""

import io
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from core import Selection, define
from core.errors import NotFound, NotLoaded
from core.features.scatter import ScatterOptions
from core.formats.npy import open_npy
from core.formats.stream import Stream
from core.loader import LoadOptions
from core.operations.archives import archive_members, load_members
from core.operations.scattering import scatter
from core.operations.writing import write_buffer, write_element
from core.precondition import Precondition, TensorRef
from core.provenance import SourceObject
from core.storage.writes.loading import Batch, Load, Terms
from tests.support.api import assert_same, npy, npz

SHAPE = (1, 20, 20, 4)  # more than a page, so that a buffer's start and its trailer can part
OLD = np.arange(1600, dtype="f4").reshape(SHAPE)
NEW = -1 - OLD
BOX = np.s_[:, 2:18, 3:9, :]
ROWS = np.s_[:, 5:15]
PADDING = ((0, 0), (1, 1), (1, 1), (0, 0))


def put(store, name, array, stream=None, if_version=None, if_id=None, ttl=None, **options):
    file = open_npy(stream or Stream.of(npy(array)), store.limits)
    terms = Terms(Precondition(if_version, if_id))
    return store.load(Load(name, file, LoadOptions(**options), terms), ttl)


class _Interrupted(io.BytesIO):
    """A body in whose last bytes something else happens."""

    def __init__(self, data, meanwhile):
        super().__init__(data)
        self._meanwhile, self._last = meanwhile, len(data) - 100

    def readinto(self, buffer):
        count = super().readinto(buffer)
        if self.tell() > self._last and self._meanwhile:
            self._meanwhile, meanwhile = None, self._meanwhile
            meanwhile()
        return count


def put_while(store, name, array, meanwhile, **options):
    return put(store, name, None, Stream(_Interrupted(npy(array), meanwhile)), **options)


def put_archive(store, archive, prefix="", prune=False, **options):
    members = archive_members(store, Stream.of(archive))
    return load_members(store, members, prefix, LoadOptions(**options), prune=prune)


def follow(store):
    """As one round of following does: a file has changed, and another has gone."""
    file = open_npy(Stream.of(npy(NEW)), store.limits)
    terms = Terms(Precondition(1), SourceObject("dense.npy", "etag", "source"))
    gone = [(store.catalog.find("other"), Precondition(1))]
    store.load_many([Load("dense", file, LoadOptions(replace=True), terms)], Batch(deletes=gone))


def rows_of(store):
    return {row.entry.name: row for row in store.catalog.rows(store.catalog.listing("", "loaded"))}


def put_rows(store, name, index, values, meanwhile=None, if_version=None, if_id=None, **options):
    body = Stream(_Interrupted(npz(index=index, values=values), meanwhile))
    tensor = TensorRef(name, Precondition(if_version, if_id))
    return scatter(store, tensor, body, ScatterOptions(**options))


def populate(store):
    store.register("padded", define("f4", SHAPE, padding=PADDING))
    store.register_sub_tensor("padded/box", "padded", (0, 2, 3, 0), OLD[BOX].shape)
    for name in ("padded", "dense", "run/a", "run/b"):
        put(store, name, OLD, layout="NHWC")
    put(store, "other", OLD, layout="NHWC", ttl=1e-9)  # it stays until `delete_expired`


def _patched(where, values):
    array = OLD.copy()
    array[where] = values
    return array


def _padded(version, array):
    return {"padded": (version, array), "padded/box": (version, array[BOX])}


class Write(NamedTuple):
    run: Callable
    changes: dict  # by name: (version, values), or None for a tensor that goes
    in_catalog: Callable | None = None  # of the rows by name: true after the write, and only then


BEFORE = {
    "dense": (1, OLD),
    "other": (1, OLD),
    "run/a": (1, OLD),
    "run/b": (1, OLD),
    **_padded(1, OLD),
}
WRITES = {
    "register": Write(lambda s: s.register("new", define("f4", SHAPE)), {"new": (0, None)}),
    "register with fill": Write(
        lambda s: s.register("new", define("f4", SHAPE), fill=np.array(7, "f4")),
        {"new": (1, np.full(SHAPE, 7, "f4"))},
    ),
    "register a sub-tensor": Write(
        lambda s: s.register_sub_tensor("new", "dense", (0, 5, 0, 0), OLD[ROWS].shape),
        {"new": (1, OLD[ROWS])},
    ),
    "first load": Write(lambda s: put(s, "new", np.asfortranarray(NEW)), {"new": (1, NEW)}),
    "reload": Write(lambda s: put(s, "dense", NEW), {"dense": (2, NEW)}),
    "converting reload": Write(
        lambda s: put(
            s, "padded", NEW.transpose(0, 3, 1, 2).astype("f8"), layout="NCHW", cast=True
        ),
        _padded(2, NEW),
    ),
    "replace": Write(lambda s: put(s, "dense", NEW[ROWS], replace=True), {"dense": (2, NEW[ROWS])}),
    "part": Write(
        lambda s: put(s, "dense", NEW[ROWS], selection=Selection(index=ROWS)),
        {"dense": (2, _patched(ROWS, NEW[ROWS]))},
    ),
    "sub-tensor": Write(
        lambda s: put(s, "padded/box", NEW[BOX]), _padded(2, _patched(BOX, NEW[BOX]))
    ),
    "element": Write(
        lambda s: write_element(s, TensorRef("dense"), Selection(index=(0, 1, 2, 3)), 0.5),
        {"dense": (2, _patched((0, 1, 2, 3), 0.5))},
    ),
    "scatter": Write(
        lambda s: put_rows(s, "dense", [19, 0, 7, 0], NEW[0, [19, 1, 7, 0], None], axes="h"),
        {"dense": (2, _patched(np.s_[:, [19, 7, 0]], NEW[:, [19, 7, 0]]))},
    ),
    "converting scatter": Write(
        lambda s: put_rows(
            s, "padded/box", [[0, 0, 0], [0, 15, 5]], np.full((2, 4), -1), axes="nhw", cast=True
        ),
        _padded(2, _patched(np.s_[0, [2, 17], [3, 8]], -1)),
    ),
    "raw buffer": Write(
        lambda s: write_buffer(s, TensorRef("padded"), Stream.of(np.pad(NEW, PADDING).tobytes())),
        _padded(2, NEW),
    ),
    "archive": Write(
        lambda s: put_archive(
            s, npz(dense=NEW, new=NEW, other=NEW[ROWS], padded=NEW), replace=True
        ),
        {"dense": (2, NEW), "new": (1, NEW), "other": (2, NEW[ROWS]), **_padded(2, NEW)},
    ),
    "prune": Write(
        lambda s: put_archive(s, npz(c=NEW, a=NEW), "run/", prune=True, layout="NHWC"),
        {"run/a": (2, NEW), "run/b": None, "run/c": (1, NEW)},
        lambda rows: list(rows)[-2:] == ["run/c", "run/a"],
    ),
    "reload that clears an expiry": Write(
        lambda s: put(s, "other", NEW),
        {"other": (2, NEW)},
        lambda rows: rows["other"].expires is None,
    ),
    "expiry": Write(lambda s: s.delete_expired(), {"other": None}),
    "follow": Write(
        follow, {"dense": (2, NEW), "other": None}, lambda rows: rows["dense"].source_version == 2
    ),
    "delete": Write(lambda s: s.delete("dense"), {"dense": None}),
    "delete a sub-tensor": Write(lambda s: s.delete("padded/box"), {"padded/box": None}),
    "delete a prefix": Write(
        lambda s: s.delete_prefix("padded"), {"padded": None, "padded/box": None}
    ),
}


def state(store, name):
    """A tensor's version and values, or None if there is none of that name."""
    try:
        with store.read(name) as lock:
            return lock.status.version, lock.tensor.reader.array().copy()
    except NotLoaded:
        return 0, None
    except NotFound:
        return None


def assert_state(store, name, version, values):
    found_version, found_values = state(store, name)
    assert found_version == version, f"{name} is at version {found_version}, not {version}"
    assert_same(found_values, values)


def outcome(store, kind):
    """Whether the folder is wholly "old" or wholly "new". Anything else fails."""
    found = {name: state(store, name) for name in (*BEFORE, "new", "run/c")}
    for label, wanted in (("old", BEFORE), ("new", BEFORE | WRITES[kind].changes)):
        if _comparable(found) == _comparable(wanted):
            if in_catalog := WRITES[kind].in_catalog:
                assert in_catalog(rows_of(store)) == (label == "new"), "the catalog disagrees"
            return label
    raise AssertionError(f"neither old nor new: {found}")


def _comparable(tensors):
    return {
        name: (pair[0], pair[1] is not None and npy(np.ascontiguousarray(pair[1])))
        for name, pair in tensors.items()
        if pair
    }


def assert_nothing_leaked(store, *other_workers):
    """After the chores, only the registered tensors have files, mappings and descriptors."""
    for worker in (store, *other_workers):
        worker.tidy(0)
    folder, entries = store.folder, [row.entry for row in rows_of(store).values()]
    assert os.listdir(folder.staging) == [], "a journal is left"
    assert set(os.listdir(folder.buffers)) == {entry.file for entry in entries}, "a buffer is left"
    own_bytes = sum(entry.info.size_bytes for entry in entries if entry.parent is None)
    assert store.catalog.totals()[:2] == (len(entries), own_bytes), "the totals are wrong"
    held = [path for path in held_files("self", folder.path) if path.endswith("(deleted)")]
    assert not held, f"still held: {held}"


def held_files(pid, folder):
    """What a process has open or mapped in a folder."""
    paths = [line.split(None, 5)[-1] for line in Path(f"/proc/{pid}/maps").read_text().splitlines()]
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            paths.append(os.readlink(link))
    return [path for path in paths if path.startswith(f"{folder}/")]

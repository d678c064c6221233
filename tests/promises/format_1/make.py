"""Writes folder.tar.gz: a data folder of release 0.1.0, killed with three writes unfinished.

It runs only against that release (commit 7e0d30d), in that release's environment.
"""

import io
import os
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from core.archives import archive_members, load_members

from core import Quantization, define
from core.formats.npy import open_npy
from core.formats.stream import Stream
from core.loader import LoadOptions
from core.storage import Store

OLD = np.arange(24, dtype="f4").reshape(1, 2, 3, 4)
NEW = OLD + 100
PADDING = ((0, 0), (1, 1), (1, 1), (0, 0))


def put(store, name, array, **options):
    np.save(file := io.BytesIO(), array)
    store.load(name, open_npy(Stream.of(file.getvalue()), store.limits), LoadOptions(**options))


def put_archive(store, **arrays):
    np.savez(file := io.BytesIO(), **arrays)
    members = archive_members(store, Stream.of(file.getvalue()))
    load_members(store, members, "", LoadOptions(replace=True))


def populate(folder):
    store = Store(folder)
    for name in ("run/stem", "run/block", "run/head", "marked", "a", "b", "c", "undone"):
        put(store, name, OLD, layout="NHWC")
    put(store, "run/head", NEW)
    store.register("padded", define("f4", OLD.shape, padding=PADDING), PADDING)
    put(store, "padded", OLD)
    store.register_sub_tensor("padded/box", "padded", (0, 1, 1, 0), (1, 1, 2, 4))
    scales = Quantization.of([0.5, 0.25], [1, 2], 0)
    store.register("quantized", define("i1", (2, 2), quantization=scales))
    put(store, "quantized", np.array([[1, 3], [6, 10]], "i1"))
    store.register("unwritten", define("bfloat16", (3,)))
    put(store, "deleted", OLD)
    store.delete("deleted")


def killed_in(target, write, folder):
    """Waits for `release`, so that no process finishes another's write."""
    if not os.fork():

        def stop(*_, **__):
            os.write(stopped, b".")
            os.read(released, 1)
            os._exit(0)

        store = Store(folder)
        with mock.patch(target, stop):
            write(store)
    os.read(has_stopped, 1)


has_stopped, stopped = os.pipe()
released, release = os.pipe()
with tempfile.TemporaryDirectory() as folder:
    if not os.fork():
        populate(folder)
        os._exit(0)
    os.wait()
    copying, committing = "core.storage.buffer_file.copy", "core.storage.catalog.Catalog.change"
    killed_in(copying, lambda s: put(s, "marked", NEW), folder)
    killed_in(copying, lambda s: put_archive(s, a=NEW, b=NEW, c=NEW[0, 0], added=NEW), folder)
    killed_in(committing, lambda s: put_archive(s, undone=NEW, never=NEW), folder)
    os.write(release, b"...")
    for _ in range(3):
        os.wait()
    Path(folder, "reserve").unlink()
    with tarfile.open(sys.argv[1], "w:gz") as archive:
        for path in sorted(Path(folder).iterdir()):
            archive.add(path, path.name)

"""The same requests with a token, many tensors, a writer, a middleware, or a disk."""

import io
import os
import statistics
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import servers
from benchmarks.harness.timing import Row, Work, race, sample, seconds_a_request
from benchmarks.harness.wire import Http, elements, npy_pieces
from benchmarks.suites.reads import AT
from benchmarks.suites.transfers import DATA
from core.dtypes import Array, as_bytes

_MANY = 100_000
_SHAPE = (1, 224, 224, 3)
_LARGE = (8, 224, 224, 128)


def run() -> Iterator[Row]:
    frame = sample(_SHAPE)
    with servers.tensorside() as plain, servers.tensorside(token="benchmark") as guarded:
        for server in plain, guarded:
            server.http.call("PUT", f"{DATA}?layout=NHWC", npy_pieces(frame))
        usual = _point_reads(plain.url, AT)
        beside = "one tensor, no token", usual
        yield Row("`GET at()` with a token", _point_reads(guarded.url, AT, "benchmark"), *beside)
        yield Row("`GET at()` while its tensor is reloaded", _beside_writer(plain, frame), *beside)
        np.savez(archive := io.BytesIO(), *np.zeros((_MANY, 4), "f4"))
        plain.http.call("POST", "/v1/load", [archive.getvalue()])
        yield Row("`GET at()` among 100,000 tensors", _point_reads(plain.url, AT), *beside)
        any_one = seconds_a_request(plain.url, "/v1/tensors/arr_%d/at?index=%d", (_MANY, 4))
        yield Row("`GET at()` of any one of those", any_one, *beside)
    yield from _with_middleware(sample(_LARGE))
    with servers.tensorside(Path.cwd()) as on_disk:
        yield _on_disk("600 KB", on_disk, frame)
        yield _on_disk("200 MB", on_disk, sample(_LARGE))


def _point_reads(url: str, path: str, token: str | None = None) -> float:
    return statistics.median(seconds_a_request(url, path, _SHAPE, token) for _ in range(3))


def _beside_writer(server: servers.Server, frame: Array) -> float:
    """A camera's pace: 100 frames a second."""
    done = threading.Event()

    def write() -> None:
        with closing(Http(server.port)) as http:
            while not done.wait(0.01):
                http.call("PUT", DATA, npy_pieces(frame))

    (writer := threading.Thread(target=write)).start()
    try:
        return _point_reads(server.url, AT)
    finally:
        done.set()
        writer.join()


def _with_middleware(array: Array) -> Iterator[Row]:
    def transfers(http: Http) -> tuple[Work, Work]:
        load = Work(partial(http.call, "PUT", f"{DATA}?layout=NHWC", npy_pieces(array)))
        download = Work(
            lambda: elements(http.call("GET", DATA), array), partial(np.array_equal, array)
        )
        return load, download

    env = {"TENSORSIDE_APP": "extended_app:app", "PYTHONPATH": str(Path(servers.__file__).parent)}
    with servers.tensorside(env=env) as extended, servers.tensorside() as plain:
        works = zip(transfers(extended.http), transfers(plain.http), strict=True)
        for work, (ours, usual) in zip(("loading", "downloading"), works, strict=True):
            cost = race({"ours": ours, "usual": usual}, turns=5)
            yield Row(f"{work} 200 MB with a middleware", cost["ours"], "none", cost["usual"])
        ours_at, usual_at = (_point_reads(server.url, AT) for server in (extended, plain))
        yield Row("`GET at()` with a middleware", ours_at, "none", usual_at)


def _on_disk(size: str, server: servers.Server, array: Array) -> Row:
    """All or nothing, in a file that never moves, takes two writes: the journal's and its own."""
    with tempfile.TemporaryFile(dir=server.folder) as file:

        def write() -> None:
            os.pwrite(file.fileno(), as_bytes(array), 0)
            os.fdatasync(file.fileno())

        load = Work(lambda: server.http.call("PUT", f"{DATA}?replace=true", npy_pieces(array)))
        cost = race({"ours": load, "disk": Work(write)}, turns=5)
    return Row(f"loading {size} again, on disk", cost["ours"], "one synced write", cost["disk"])

"""Point reads of a small tensor, while the same worker moves a large one."""

import itertools
import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.soak.service import Connection, npy, running
from core.formats.npy import npy_header

_MIB = 1 << 20
_PAUSE_SECONDS = 0.001  # so that the reader leaves the cores to the service


class Work(NamedTuple):
    label: str
    method: str
    url: str
    dtype: str | None = None  # of the file that is sent
    channels_first: bool = False


_WORK = [
    Work("first load", "PUT", "/data?layout=NHWC", "float32"),
    Work("reload", "PUT", "/data", "float32"),
    Work("reload from NCHW", "PUT", "/data?layout=NCHW", "float32", True),
    Work("reload with a cast", "PUT", "/data?cast=true", "float16"),
    Work("download", "GET", "/data"),
    Work("download as NCHW", "GET", "/data?layout=NCHW"),
    Work("statistics", "GET", "/stats"),
    Work("delete", "DELETE", ""),
]


def worst_point_reads(parent: Path, mebibytes: int) -> Iterator[tuple[str, float, int, float]]:
    """For each kind of work: its label, its seconds, the reads meanwhile, and the slowest."""
    spawn = multiprocessing.get_context("spawn")
    with (
        running(parent, workers=1) as service,
        closing(service.connection()) as reader,
        ProcessPoolExecutor(1, spawn) as other_process,
    ):
        reader.call("PUT", "/v1/tensors/small/data", npy(np.arange(8.0))).read()
        other_process.submit(_shape, mebibytes, False).result()  # so that its imports are done
        for work in _WORK:
            doing, waits = other_process.submit(_do, service.socket, work, mebibytes), []
            while not doing.done():
                start = time.perf_counter()
                answer = reader.call("GET", "/v1/tensors/small/at?index=5").read()
                waits.append(time.perf_counter() - start)
                if answer != b'{"value":5.0,"version":1}':
                    raise RuntimeError(f"a point read gave {answer!r}")
                time.sleep(_PAUSE_SECONDS)
            yield work.label, doing.result(), len(waits), max(waits)


def _shape(mebibytes: int, channels_first: bool) -> tuple[int, ...]:
    return (1, 64, 4 * mebibytes, 1024) if channels_first else (1, 4 * mebibytes, 1024, 64)


def _do(socket: Path, work: Work, mebibytes: int) -> float:
    header, pieces, start = b"", [], time.perf_counter()
    if work.dtype:
        shape = _shape(mebibytes, work.channels_first)
        header = npy_header(np.dtype(work.dtype), shape)
        pieces = [np.ones(_MIB // 4, work.dtype).tobytes()] * mebibytes
    body, length = itertools.chain([header], pieces), len(header) + sum(map(len, pieces))
    with closing(Connection(socket)) as connection:
        url = f"/v1/tensors/large{work.url}"
        answer = connection.call(work.method, url, body if length else b"", length)
        if answer.status >= 300:
            raise RuntimeError(f"{work.label}: {answer.read()!r}")
        while answer.read(_MIB):
            pass
    return time.perf_counter() - start

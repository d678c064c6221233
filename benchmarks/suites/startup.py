"""From exec to the first answer, and the memory that the idle server then has."""

import statistics
import time
from collections.abc import Iterator

from benchmarks.harness import servers
from benchmarks.harness.timing import Row


def run() -> Iterator[Row]:
    turns = [[*_start(servers.tensorside()), *_start(servers.h5grove({}))] for _ in range(7)]
    seconds, mib, h5_seconds, h5_mib = map(statistics.median, zip(*turns, strict=True))
    yield Row("start to first answer", seconds, "h5grove", h5_seconds, 1 / 1.5)
    yield Row("idle memory", mib, "h5grove", h5_mib, 1 / 1.5, "MiB")


def _start(running: servers.Running) -> tuple[float, float]:
    with running as server:
        time.sleep(0.2)
        return server.startup_seconds, server.resident_bytes / 2**20

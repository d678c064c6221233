"""Statistics, comparisons and casts through the client, in passes over the same elements.

A pass is one `np.max` over them as float32, which is as fast as the memory can deliver them.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import servers
from benchmarks.harness.timing import Row, Work, race, sample
from benchmarks.suites.inspection import agrees, numpy_comparison, numpy_statistics
from core.dtypes import DTYPES, Array
from tensorside_client import Client

_SHAPE = 16, 224, 224, 64
_BINS = 64  # as the viewer asks


def run() -> Iterator[Row]:
    array = sample(_SHAPE)
    with servers.tensorside() as ours, Client(ours.url) as client:
        yield _cast(client, array)
        jobs = dict(_jobs(client, array))
        for cores in [servers.SERVER_CORE], servers.CORES:
            for thread in Path(f"/proc/{ours.pid}/task").iterdir():
                os.sched_setaffinity(int(thread.name), cores)
            works = {name: work for name, (work, _) in jobs.items()}
            cost = race({"pass": Work(array.max), **works}, turns=5)
            for name, (_, passes) in jobs.items():
                where = "one core" if len(cores) == 1 else f"{len(cores)} cores"
                work = f"{name}, {where}: {cost[name] / cost['pass']:.1f} passes"
                yield Row(work, cost[name], f"{passes} passes", passes * cost["pass"], 1)


def _jobs(client: Client, array: Array) -> Iterator[tuple[str, tuple[Work, int]]]:
    """Each with the passes that it may take."""
    figures = "min", "max", "mean", "std", "zeros"
    for dtype in "float32", "float16", "bfloat16":
        stored = array.astype(DTYPES[dtype], copy=False)
        right = agrees(numpy_statistics(stored.astype(np.float32)), *figures)
        yield f"statistics of {dtype}", (Work(client.load(dtype, stored).stats, right), 3)

    tensor = client.load("nhwc", array, layout="NHWC")
    counts = np.histogram(array.astype(np.float64), _BINS)[0]

    def counted(found: Any) -> bool:
        return np.array_equal(found["histogram"]["counts"], counts)

    yield "with a histogram", (Work(lambda: tensor.stats(bins=_BINS), counted), 10)

    last = agrees(numpy_statistics(array[..., -1]), *figures)
    yield "by=c on NHWC", (Work(lambda: tensor.stats(by="c"), lambda it: last(it["by"][-1])), 8)

    noisy = array + np.float32(1e-3) * sample(_SHAPE, seed=1)
    other = client.load("noisy", noisy)
    expected = numpy_comparison(array, noisy)
    yield "comparing two", (Work(lambda: tensor.compare(other), agrees(expected, *expected)), 10)


def _cast(client: Client, array: Array) -> Row:
    halves = array.astype(np.float16)
    tensor = client.load("halves", np.zeros_like(halves))
    works = {
        "plain": Work(lambda: client.load("plain", array)),
        "cast": Work(
            lambda: client.load("halves", array, cast=True),
            lambda _: np.array_equal(tensor.read(), halves),
        ),
    }
    cost = race(works, turns=5)
    work = "a load that casts float32 to float16"
    return Row(work, cost["cast"], "a plain load", cost["plain"], 1 / 1.5)

"""How long three replicas take to serve a change in their bucket. It needs SeaweedFS's `weed`."""

import io
import itertools
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.harness import servers
from benchmarks.harness.seaweed import BUCKET, Seaweed
from benchmarks.harness.timing import Row, Work, race, sample
from tensorside_client import Client

_FOLLOW_SECONDS = 0.1
_REPLICAS = 3
_ELEMENTS = {"1 MB": 250_000, "100 MB": 25_000_000}


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory(dir=servers.MEMORY) as folder, Seaweed(Path(folder)) as s3:
        for size, elements in _ELEMENTS.items():
            yield _convergence(s3, size, elements)


def _convergence(s3: Seaweed, size: str, elements: int) -> Row:
    key = f"{elements}/table.npy"
    array, generations = sample((elements,)), itertools.count()

    def publish() -> None:
        array[0] = next(generations)
        np.save(file := io.BytesIO(), array)
        s3.bucket.put(key, file.getvalue())

    def until_all_serve() -> None:
        for client in replicas:
            while "table" not in client or client["table"][0] != array[0]:
                time.sleep(0.005)

    def all_equal(_: object) -> bool:
        return all(np.array_equal(client["table"].read(), array) for client in replicas)

    def fetch_thrice() -> int:
        return sum(len(s3.bucket.get(key).bytes()) for _ in range(_REPLICAS))

    env = s3.env | {
        "TENSORSIDE_SOURCE": f"s3://{BUCKET}/{elements}",
        "TENSORSIDE_FOLLOW": str(_FOLLOW_SECONDS),
    }
    with ExitStack() as stack:
        running = [stack.enter_context(servers.tensorside(env=env)) for _ in range(_REPLICAS)]
        replicas = [stack.enter_context(Client(server.url)) for server in running]
        works = {"ours": Work(until_all_serve, all_equal, publish), "GET": Work(fetch_thrice)}
        cost = race(works, turns=3)
    work = f"from the upload of {size} until 3 replicas serve it, with --follow {_FOLLOW_SECONDS}"
    return Row(work, cost["ours"], "fetching it 3 times", cost["GET"])

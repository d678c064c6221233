"""Every route through every interface, as a multiple of its floor.

The floor is NumPy's time for the same job on a local array. Beyond `core` it also has a bare ASGI
app's round trip and a bare socket's time for the same bytes; for tensorctl, Python's start too.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from benchmarks.harness import servers
from benchmarks.harness.timing import Work, command, race, sample
from benchmarks.harness.wire import Http, Socket
from benchmarks.suites.wide_jobs import Job, Jobs
from tensorside_client import Client

_CASES = {
    "4 KB": ((1, 8, 8, 16), "float32"),
    "1 MB": ((1, 64, 64, 64), "float32"),
    "200 MB": ((16, 224, 224, 64), "float32"),
    "2 GB": ((32, 500, 500, 64), "float32"),
    "float16": ((16, 224, 224, 64), "float16"),
    "bfloat16": ((16, 224, 224, 64), "bfloat16"),
    "uint8": ((16, 224, 224, 64), "uint8"),
    "3 ch.": ((8, 1080, 1920, 3), "float32"),
    "2,048 ch.": ((32, 28, 28, 2048), "float32"),
}


def run() -> Iterator[str]:
    ratios: dict[str, dict[str, str]] = defaultdict(dict)
    with servers.bare_app() as bare, servers.bare_socket() as socket:
        for case, (shape, dtype) in _CASES.items():
            with servers.tensorside() as server, Client(server.url) as client:
                for job in Jobs(server, client, sample(shape, dtype)).all():
                    for way, ratio in _ratios(job, bare.http, socket).items():
                        ratios[f"{job.name} | {way}"][case] = f"{ratio:.2g}"
    yield f"\n| Work | Through | {' | '.join(_CASES)} |\n|---|---|{'--:|' * len(_CASES)}"
    for row, cells in ratios.items():
        yield f"| {row} | {' | '.join(cells.get(case, '') for case in _CASES)} |"


def _ratios(job: Job, bare: Http, socket: Socket) -> dict[str, float]:
    parts = {
        "NumPy": Work(job.numpy),
        "trip": Work(partial(bare.call, "GET", "/")),
        "bytes": Work(partial(socket.exchange, job.body, job.answer_bytes)),
        "no bytes": Work(partial(socket.exchange, (), 0)),
        "python": Work(partial(command, sys.executable, "-c", "import argparse, json, socket")),
    }
    cost = race(parts | job.ways, turns=3)
    remote = cost["NumPy"] + cost["trip"] + max(cost["bytes"] - cost["no bytes"], 0)
    floors = {"core": cost["NumPy"], "tensorctl": remote + cost["python"]}
    return {way: cost[way] / floors.get(way, remote) for way in job.ways}

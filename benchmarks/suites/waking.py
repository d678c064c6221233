"""From the start of a write until a sleeping process has its values, beside Valkey's pub/sub."""

import itertools
import multiprocessing
import os
import resource
import socket
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import redis

from benchmarks.harness import servers
from benchmarks.harness.timing import Row, sample
from core.dtypes import Array
from tensorside_client import Client

type Frames = Callable[..., Iterator[Array]]
type Rival = tuple[Callable[[Array], object], Frames, tuple[object, ...]]  # write, read, where

_PEER = "Valkey's pub/sub"
_WAITERS = 5000
_IDLE_SECONDS = 3


def run() -> Iterator[Row]:
    with servers.tensorside() as server, servers.valkey() as valkey:
        client, publisher = Client(server.url), redis.Redis(port=valkey.port)
        ours, theirs = (server.url, "frame"), (valkey.port, "frame")

        def publish(frame: Array) -> None:
            publisher.publish("frame", frame.data.cast("B"))

        def write_in_place(frame: Array) -> None:
            with shared.writing() as array:
                array[...] = frame

        def load(frame: Array) -> None:
            client.load("frame", frame)

        frame = np.zeros(8, np.int64)
        shared = client.load("frame", frame).attach()
        rivals: list[Rival] = [(write_in_place, _attached, ours), (publish, _subscribed, theirs)]
        in_place, published = _race(rivals, frame, count=1000, per_second=500)
        yield Row("a neighbour wakes a neighbour", in_place, _PEER, published, 2.5)

        for label, nbytes in (("600 KB", 224 * 224 * 3 * 4), ("6 MB", 1920 * 1080 * 3)):
            frame = sample((nbytes,), "uint8").view(np.int64)
            client.load("frame", frame, replace=True)
            rivals = [(load, _followed, ours), (publish, _subscribed, theirs)]
            loaded, published = _race(rivals, frame, count=150, per_second=30)
            work = f"a frame of {label} by HTTP, 30 a second, none missed"
            yield Row(work, loaded, _PEER, published)
        yield _idle_waiters(server, client)


def _race(
    rivals: list[Rival],
    frame: Array,
    count: int,
    per_second: int,
) -> list[float]:
    """The median delay of each. They take turns; a frame starts with its number and time."""
    with ExitStack() as stack:
        consumers = [stack.enter_context(_consumer(*rival[1:], count)) for rival in rivals]
        ticks = itertools.count(time.monotonic() + 0.3, 1 / per_second / len(rivals))
        for number in range(1, count + 1):
            for write, _, _ in rivals:
                time.sleep(max(next(ticks) - time.monotonic(), 0.5 / per_second / len(rivals)))
                frame[:2] = number, time.monotonic_ns()
                write(frame)
        delays = [consumer.recv() for consumer in consumers]
    if per_second <= 30 and any(len(each) != count for each in delays):
        raise RuntimeError(f"of {count} frames, only {[len(each) for each in delays]} were seen")
    return [statistics.median(each) / 1e9 for each in delays]


@contextmanager
def _consumer(frames: Frames, where: tuple[object, ...], count: int) -> Iterator[Connection]:
    here, there = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(
        target=_consume, args=(frames, where, count, there)
    )
    process.start()
    there.close()
    try:
        yield here
    finally:
        process.kill()
        process.join()


def _consume(frames: Frames, where: tuple[object, ...], count: int, result: Connection) -> None:
    os.sched_setaffinity(0, servers.CORES)
    delays, started = [], time.monotonic_ns()
    for frame in frames(*where):
        now = time.monotonic_ns()
        number, written = frame[:2].tolist()
        if started < written <= now:
            delays.append(now - written)
            if number == count:
                break
    result.send(delays)


def _attached(url: str, name: str) -> Iterator[Array]:
    shared, version = Client(url)[name].attach(), 0
    while True:
        shared.wait(version + 1)
        with shared.reading() as array:
            version, frame = shared.version, array.copy()
        yield frame


def _followed(url: str, name: str) -> Iterator[Array]:
    return (array for _, array in Client(url)[name].follow())


def _subscribed(port: int, channel: str) -> Iterator[Array]:
    subscriber = redis.Redis(port=port).pubsub(ignore_subscribe_messages=True)
    subscriber.subscribe(channel)
    return (np.frombuffer(message["data"], np.int64) for message in subscriber.listen())


def _idle_waiters(server: servers.Server, client: Client) -> Row:
    """Each waits for a tensor of its own, which is the most work."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    client.load_many({f"idle{number}": np.zeros(1) for number in range(_WAITERS)})
    alone = _percent_of_a_core(server)
    with ExitStack() as stack:
        for number in range(_WAITERS):
            waiter = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            target = f"/v1/tensors/idle{number}?after_version=1&wait=300"
            waiter.sendall(f"GET {target} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        waited = _percent_of_a_core(server)
    return Row(f"{_WAITERS:,} idle waiters", waited, "no waiter", alone, unit="% of a core")


def _percent_of_a_core(server: servers.Server) -> float:
    def used_ns() -> int:
        threads = Path(f"/proc/{server.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads)

    time.sleep(2)
    before = used_ns()
    time.sleep(_IDLE_SECONDS)
    return (used_ns() - before) / 1e7 / _IDLE_SECONDS

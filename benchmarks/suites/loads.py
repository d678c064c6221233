"""Arrays up and down, through each side's own Python client."""

from collections.abc import Iterator

import numpy as np
import redis

from benchmarks.harness import servers
from benchmarks.harness.flight import Flight
from benchmarks.harness.timing import Row, Work, race, sample
from core.dtypes import Array
from core.tensor import Shape
from tensorside_client import Client

_SIZES = {"4 KB": (1000,), "600 KB": (1, 224, 224, 3), "200 MB": (8, 224, 224, 128)}
_RUNS: dict[str, list[Shape]] = {  # the shapes of the layers, which alternate
    "100 MB": [(256,), (650, 256)],
    "1.2 MB": [(1, 1000)],
}


def run() -> Iterator[Row]:
    with (
        servers.tensorside() as ours,
        servers.arrow_flight() as flight,
        servers.valkey() as wire,
        Client(ours.url) as client,
        redis.Redis(port=wire.port) as valkey,
    ):
        for size, shape in _SIZES.items():
            yield from _one_array(client, flight, valkey, size, sample(shape))
        for size, shapes in _RUNS.items():
            arrays = {f"layer{at}": sample(shapes[at % len(shapes)], seed=at) for at in range(300)}
            yield _whole_run(client, valkey, size, arrays)


def _one_array(
    client: Client, flight: Flight, valkey: redis.Redis, size: str, array: Array
) -> Iterator[Row]:
    def right(found: Array) -> bool:
        return np.array_equal(found.reshape(array.shape), array)

    def from_valkey() -> Array:
        return np.frombuffer(valkey.get(size), array.dtype)

    tensor = client.load(size, array)
    loads = {
        "ours": Work(lambda: client.load(size, array), lambda _: right(tensor.read())),
        "Arrow Flight": Work(lambda: flight.put(size, array), lambda _: right(flight.get(size))),
        "Valkey": Work(
            lambda: valkey.set(size, array.data.cast("B")), lambda _: right(from_valkey())
        ),
    }
    reads = {
        "ours": Work(tensor.read, right),
        "Arrow Flight": Work(lambda: flight.get(size), right),
        "Valkey": Work(from_valkey, right),
    }
    for verb, works in (("loads", loads), ("reads", reads)):
        cost = race(works, turns=3 if array.nbytes > 1 << 26 else 9)
        work = f"the client {verb} {size}"
        yield Row(work, cost["ours"], "Arrow Flight", cost["Arrow Flight"], 1)
        yield Row(work, cost["ours"], "Valkey", cost["Valkey"])
    tensor.delete()
    valkey.delete(size)


def _whole_run(client: Client, valkey: redis.Redis, size: str, arrays: dict[str, Array]) -> Row:
    def set_each() -> None:
        for name, array in arrays.items():
            valkey.set(name, array.data.cast("B"))

    def in_ours(_: object) -> bool:
        found = client.snapshot(f"{size}/")
        return all(np.array_equal(found[name], array) for name, array in arrays.items())

    def in_valkey(_: object) -> bool:
        return all(valkey.get(name) == array.tobytes() for name, array in arrays.items())

    reload = Work(lambda: client.load_many(arrays, prefix=f"{size}/"), in_ours)
    cost = race({"ours": reload, "Valkey": Work(set_each, in_valkey)}, turns=7)
    work = f"the client reloads 300 tensors, {size}, from a dict"
    return Row(work, cost["ours"], "Valkey, a SET each", cost["Valkey"], 1)

"""Whole runs out of the service, and checkpoints into it."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import redis
import safetensors.numpy

from benchmarks.harness import servers
from benchmarks.harness.timing import Row, Work, race, sample
from core.dtypes import Array
from core.tensor import Shape
from tensorside_client import Client

_RUNS: dict[
    str, tuple[int, list[Shape]]
] = {  # the number of layers, and their shapes, which alternate
    "300 tensors, 100 MB": (300, [(256,), (650, 256)]),
    "3,000 tensors, 12 MB": (3000, [(1, 1000)]),
}
_SHARDS = 4


def run() -> Iterator[Row]:
    with (
        tempfile.TemporaryDirectory(dir=servers.MEMORY) as source,
        servers.tensorside(env={"TENSORSIDE_SOURCE": source}) as ours,
        servers.valkey() as wire,
        Client(ours.url) as client,
        redis.Redis(port=wire.port) as valkey,
    ):
        for size, (count, shapes) in _RUNS.items():
            arrays = {
                f"layer{at}": sample(shapes[at % len(shapes)], seed=at) for at in range(count)
            }
            yield _checkpoint(client, Path(source), size, arrays)
            yield _snapshot(client, valkey, size, arrays)


def _checkpoint(client: Client, source: Path, size: str, arrays: dict[str, Array]) -> Row:
    shards = [f"model-{at + 1:05}-of-{_SHARDS:05}.safetensors" for at in range(_SHARDS)]
    weight_map = {name: shards[at * _SHARDS // len(arrays)] for at, name in enumerate(arrays)}
    (source / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    for shard in shards:
        own = {name: arrays[name] for name in arrays if weight_map[name] == shard}
        safetensors.numpy.save_file(own, source / shard)

    def with_the_library() -> dict[str, Array]:
        loaded = (safetensors.numpy.load_file(source / shard) for shard in shards)
        return {name: array for shard in loaded for name, array in shard.items()}

    works = {
        "ours": Work(
            lambda: client.load_many(source=".", prefix="run/", prune=True),
            lambda _: _equal(client.snapshot("run/"), arrays),
        ),
        "library": Work(with_the_library, lambda found: _equal(found, arrays)),
    }
    cost = race(works, turns=3)
    work = f"reloading a sharded checkpoint of {size}"
    return Row(work, cost["ours"], "safetensors' load_file, in the caller", cost["library"])


def _snapshot(client: Client, valkey: redis.Redis, size: str, arrays: dict[str, Array]) -> Row:
    valkey.mset({name: array.tobytes() for name, array in arrays.items()})

    def from_valkey() -> dict[str, Array]:
        values = dict(zip(arrays, valkey.mget(list(arrays)), strict=True))
        return {name: np.frombuffer(value, np.float32) for name, value in values.items()}

    works = {
        "ours": Work(lambda: client.snapshot("run/"), lambda found: _equal(found, arrays)),
        "Valkey": Work(from_valkey, lambda found: _equal(found, arrays)),
    }
    cost = race(works, turns=3)
    valkey.flushall()
    return Row(f"a snapshot of {size}", cost["ours"], "Valkey's MGET", cost["Valkey"])


def _equal(found: dict[str, Array], arrays: dict[str, Array]) -> bool:
    return found.keys() == arrays.keys() and all(
        found[name].tobytes() == array.tobytes() for name, array in arrays.items()
    )

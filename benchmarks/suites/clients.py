"""The Python client, `attach()` and tensorctl."""

import io
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import redis
import safetensors.numpy

from benchmarks.harness import servers
from benchmarks.harness.timing import Row, Work, command, race, sample
from benchmarks.harness.wire import Valkey, npy_pieces
from core.dtypes import Array
from tensorside_client import Client

_READS = 1000


def run() -> Iterator[Row]:
    with servers.tensorside() as ours, servers.valkey() as peer, Client(ours.url) as client:
        yield from _points(client, peer)
        yield from _files(client, ours.url, ours.folder)
        yield from _archives(client, ours, peer)


def _points(client: Client, peer: Valkey) -> Iterator[Row]:
    array = sample((1, 56, 56, 64))
    tensor, library = client.load("points", array, layout="NHWC"), redis.Redis(port=peer.port)
    shared, wanted = tensor.attach(), np.random.default_rng(1).integers(array.size, size=_READS)
    points = np.transpose(np.unravel_index(wanted, array.shape)).tolist()
    peer.set("points", array)

    def locked() -> list[object]:
        values = []
        for n, h, w, c in points:
            with shared.reading() as view:
                values.append(view[n, h, w, c])
        return values

    def ranges() -> object:
        pieces = [library.getrange("points", at, at + 3) for at in (wanted * 4).tolist()]
        return np.frombuffer(b"".join(pieces), "f4")

    def right(values: list[float]) -> bool:
        return np.array_equal(values, array.flat[wanted])

    asked = Work(lambda: [tensor.at(n=n, h=h, w=w, c=c) for n, h, w, c in points], right)
    cost = race({"attach": Work(locked, right), "at": asked, "Valkey": Work(ranges, right)})
    attach, at, theirs = (seconds / _READS for seconds in cost.values())
    yield Row("a locked read through `attach()`", attach, "redis-py GETRANGE", theirs, 20)
    yield Row("`handle.at()`", at, "redis-py GETRANGE", theirs)


def _files(client: Client, url: str, folder: Path) -> Iterator[Row]:
    array, source, saved = sample((16, 256, 256, 64)), folder / "in.npy", folder / "out.npy"
    np.save(source, array)
    tensor, data = client.load("t", source), f"{url}/v1/tensors/t/data"
    loads: dict[str, Callable[[], object]] = {
        "the client": lambda: client.load("t", source),
        "`tensorctl`": lambda: command("tensorctl", "load", "--url", url, "--name", "t", source),
        "curl": lambda: command("curl", "-fsS", "-T", source, data),
    }
    downloads: dict[str, Callable[[], object]] = {
        "the client": lambda: tensor.save(saved),
        "`tensorctl`": lambda: command("tensorctl", "get", "--url", url, "t", "-o", saved),
        "curl": lambda: command("curl", "-fsS", "-o", saved, data),
    }
    for verb, ways, result in [
        ("loads", loads, tensor.read),
        ("saves", downloads, lambda: np.load(saved, mmap_mode="r")),
    ]:

        def right(_: object, result: Callable[[], Array] = result) -> bool:
            return np.array_equal(result(), array)

        def forget() -> None:
            saved.unlink(missing_ok=True)

        cost = race({way: Work(work, right, forget) for way, work in ways.items()}, turns=5)
        for way in "the client", "`tensorctl`":
            yield Row(f"{way} {verb} a 256 MiB file", cost[way], "curl", cost["curl"], 1 / 1.5)
    tensor.delete()


def _archives(client: Client, ours: servers.Server, peer: Valkey) -> Iterator[Row]:
    """A model's worth: 100 MB in 300 tensors, half of them small."""
    arrays = {f"layer{at}": sample((650, 256) if at % 2 else (256,), seed=at) for at in range(300)}
    np.savez(npz := io.BytesIO(), **arrays)  # type: ignore[arg-type]
    archives = {".safetensors": safetensors.numpy.save(arrays), ".npz": npz.getvalue()}

    def right(_: object) -> bool:
        return all(np.array_equal(client[f"m/{name}"], array) for name, array in arrays.items())

    def load(body: bytes) -> Work:
        return Work(lambda: ours.http.call("POST", "/v1/load?prefix=m/", [body]), right)

    with servers.nginx() as nginx:

        def puts() -> None:
            for name, array in arrays.items():
                nginx.http.call("PUT", f"/{name}", npy_pieces(array))

        works = {kind: load(body) for kind, body in archives.items()}
        works["first"] = works[".safetensors"]._replace(before=lambda: client.delete_prefix("m/"))
        works["nginx"] = Work(puts)
        works["Valkey"] = Work(lambda: [peer.set(*member) for member in arrays.items()])  # type: ignore[func-returns-value]
        cost = race(works, turns=5)
    best = min("nginx", "Valkey", key=cost.__getitem__)
    beside = f"{best}, a request each", cost[best]
    yield Row("300 tensors, 100 MB, first load", cost["first"], *beside)
    for kind in archives:
        yield Row(f"the same again, as {kind}", cost[kind], *beside)

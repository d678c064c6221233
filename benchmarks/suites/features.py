"""Rows by id beside Valkey, and keypoints beside SciPy, through each side's Python client."""

from collections.abc import Iterator
from functools import partial
from itertools import batched

import numpy as np
import redis
from scipy.ndimage import map_coordinates

from benchmarks.harness import servers
from benchmarks.harness.timing import Row, Work, race, sample
from core.dtypes import Array
from tensorside_client import Client

_ROWS = 1_000_000
_KEYPOINTS = 2000


def run() -> Iterator[Row]:
    with servers.tensorside() as ours, Client(ours.url) as client:
        for width in 64, 768:
            with servers.valkey() as peer:
                yield from _table(client, redis.Redis(port=peer.port), width)
        yield from _keypoints(client, "HWC", (60, 80))
        yield from _keypoints(client, "CHW", (60, 80))
        yield from _keypoints(client, "CHW", (240, 320))


def _table(client: Client, valkey: redis.Redis, width: int) -> Iterator[Row]:
    """Each request has other ids than the last. Valkey has a key for each row."""
    rng = np.random.default_rng(width)
    table = np.tile(sample((_ROWS // 100, width), "float16"), (100, 1))
    table.view(np.uint32)[:, 0] = np.arange(_ROWS)
    handle = client.load("table", table, replace=True)
    if not np.array_equal(handle.read().view(np.uint32), table.view(np.uint32)):
        raise RuntimeError("the table was loaded wrongly")  # and now its pages are mapped
    for some in batched(range(_ROWS), 10_000, strict=True):
        valkey.mset({str(id): table[id].tobytes() for id in some})
    ids = np.empty(0, np.int64)

    def draw(count: int) -> None:
        nonlocal ids
        ids = rng.choice(_ROWS, count, replace=False)

    def mget() -> Array:
        return np.frombuffer(b"".join(valkey.mget(ids.tolist())), table.dtype).reshape(-1, width)

    def right(rows: Array) -> bool:
        return rows.tobytes() == table[ids].tobytes()

    for count, target in (500, 3), (10_000, 6):
        fresh = partial(draw, count)
        ours, theirs = Work(lambda: handle[ids], right, fresh), Work(mget, right, fresh)
        cost = race({"ours": ours, "Valkey": theirs})
        work = f"{count:,} rows of {width} float16"
        yield Row(work, cost["ours"], "Valkey MGET", cost["Valkey"], target)

    rows = table[:1000].copy()

    def change() -> None:
        draw(len(rows))
        rows.view(np.uint32)[:, 0] += 1

    def mset() -> None:
        valkey.mset({id: row.tobytes() for id, row in zip(ids.tolist(), rows, strict=True)})

    def written(found: Array) -> bool:
        return found.tobytes() == rows.tobytes()

    ours = Work(lambda: handle.scatter(ids, rows), lambda _: written(handle[ids]), change)
    cost = race({"ours": ours, "Valkey": Work(mset, lambda _: written(mget()), change)})
    work = f"a scatter of 1,000 rows of {width} float16"
    yield Row(work, cost["ours"], "Valkey MSET", cost["Valkey"], 3)
    handle.delete()


def _keypoints(client: Client, layout: str, size: tuple[int, int]) -> Iterator[Row]:
    """SciPy has its channels first, which suits it best."""
    planes = sample((256, *size))
    stored = planes.transpose(["CHW".index(axis) for axis in layout])
    handle = client.load(f"map/{layout}/{size[0]}", stored, layout=layout)
    points = np.random.default_rng(0).uniform(0, np.subtract(size, 1), (_KEYPOINTS, 2))

    def local() -> Array:
        return np.stack([map_coordinates(plane, points.T, order=1) for plane in planes], axis=1)

    right = partial(np.allclose, local(), rtol=1e-6, atol=1e-12)
    ours = Work(partial(handle.gather, points, axes="hw", interpolate="linear"), right)
    cost = race({"ours": ours, "SciPy": Work(local, right)}, turns=5)
    work = f"{_KEYPOINTS:,} keypoints from a {layout} map of {stored.shape}"
    yield Row(work, cost["ours"], "SciPy, on a local array", cost["SciPy"], 1)

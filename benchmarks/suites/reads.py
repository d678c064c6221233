"""Points, batches of points, and slices."""

import statistics
from collections.abc import Iterator

import numpy as np

from benchmarks.harness import servers
from benchmarks.harness.timing import Row, Work, race, sample, seconds_a_request
from benchmarks.harness.wire import Http, Valkey, elements, npy_pieces
from core.dtypes import Array

AT = "/v1/tensors/t/at?n=%d&h=%d&w=%d&c=%d"
H5_DATA = "/data?file=tensors.h5&path=/t&format=bin"


def run() -> Iterator[Row]:
    array = sample((8, 224, 224, 128))
    with (
        servers.tensorside() as ours,
        servers.h5grove({"t": array}) as h5grove,
        servers.bare_app() as bare,
        servers.valkey() as valkey,
    ):
        ours.http.call("PUT", "/v1/tensors/t/data?layout=NHWC", npy_pieces(array))
        valkey.set("t", array)
        yield from _points(ours, h5grove, bare, array)
        yield _batch(ours.http, valkey, array)
        yield _slice("one channel plane, NHWC", ours.http, h5grove.http, array, np.s_[3, :, :, 77])
        yield _slice("one pixel's channels", ours.http, h5grove.http, array, np.s_[3, 9, 100, :])
    array = sample((4, 64, 112, 112))
    with servers.tensorside() as ours, servers.h5grove({"t": array}) as h5grove:
        ours.http.call("PUT", "/v1/tensors/t/data?layout=NCHW", npy_pieces(array))
        yield _slice("one channel plane, NCHW", ours.http, h5grove.http, array, np.s_[3, 7, :, :])


def _points(
    ours: servers.Server, h5grove: servers.Server, bare: servers.Server, array: Array
) -> Iterator[Row]:
    h5_at = H5_DATA + "&selection=%d,%d,%d,%d"
    for index in map(tuple, np.random.default_rng(1).integers(array.shape, size=(500, 4))):
        assert ours.http.json("GET", AT % index)["value"] == array[index]
        assert h5grove.http.call("GET", h5_at % index).view("f4") == array[index]
    rivals = (ours.url, AT), (h5grove.url, h5_at), (bare.url, AT)
    turns = [[seconds_a_request(*rival, array.shape) for rival in rivals] for _ in range(9)]
    cost, h5_cost, bare_cost = map(statistics.median, zip(*turns, strict=True))
    yield Row("`GET at()`, 32 connections", cost, "h5grove", h5_cost, 20)
    yield Row("`GET at()`, 32 connections", cost, "a bare ASGI app", bare_cost, 0.9)


def _batch(http: Http, valkey: Valkey, array: Array) -> Row:
    points = np.random.default_rng(2).integers(array.shape, size=(100_000, 4))
    expected = array[tuple(points.T)]

    def ours() -> Array:
        return elements(http.call("POST", "/v1/tensors/t/at", npy_pieces(points)), expected)

    def theirs() -> Array:
        return valkey.float32_at(
            "t", np.asarray(np.ravel_multi_index(tuple(points.T), array.shape))
        )

    def right(found: Array) -> bool:
        return np.array_equal(found, expected)

    cost = race({"ours": Work(ours, right), "Valkey": Work(theirs, right)})
    return Row(
        "100,000 points in one request", cost["ours"], "Valkey BITFIELD_RO", cost["Valkey"], 15
    )


def _slice(
    work: str, ours: Http, h5grove: Http, array: Array, index: tuple[int | slice, ...]
) -> Row:
    text = ",".join(str(item) if isinstance(item, int) else ":" for item in index)

    def right(body: Array) -> bool:
        return np.array_equal(elements(body, array[index]), array[index])

    cost = race(
        {
            "ours": Work(lambda: ours.call("GET", f"/v1/tensors/t/data?index={text}"), right),
            "h5grove": Work(lambda: h5grove.call("GET", f"{H5_DATA}&selection={text}"), right),
        }
    )
    return Row(work, cost["ours"], "h5grove", cost["h5grove"], 4 if "plane" in work else None)

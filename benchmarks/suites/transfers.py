"""Whole tensors, in and out."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from benchmarks.harness import servers
from benchmarks.harness.timing import Row, Work, race, sample
from benchmarks.harness.wire import Http, elements, npy_pieces
from benchmarks.suites.reads import H5_DATA
from core.dtypes import Array

DATA = "/v1/tensors/t/data"


def run() -> Iterator[Row]:
    large, frame = sample((8, 224, 224, 128)), sample((1, 224, 224, 3))
    with (
        servers.tensorside() as ours,
        servers.nginx() as nginx,
        servers.nginx(sendfile=True) as sendfile,
        servers.valkey() as valkey,
        servers.h5grove({"t": large}) as h5grove,
    ):

        def loads(array: Array, path: str) -> dict[str, Work]:
            body = npy_pieces(array)
            return {
                "ours": Work(
                    lambda: ours.http.call("PUT", path, body), _holds(ours.http, path, array)
                ),
                "nginx PUT": Work(
                    lambda: nginx.http.call("PUT", "/t", body), _holds(nginx.http, "/t", array)
                ),
                "Valkey SET": Work(
                    lambda: valkey.set("t", array), _is(array, lambda: valkey.bulk("GET t"))
                ),
            }

        cost = race(loads(frame, "/v1/tensors/frame/data"))
        yield Row("loading 600 KB again", cost["ours"], "nginx PUT", cost["nginx PUT"], 1)
        yield Row("loading 600 KB again", cost["ours"], "Valkey SET", cost["Valkey SET"])

        cost = race(loads(large, DATA) | {"first": _first_load(ours.http, large)})
        peer = min("nginx PUT", "Valkey SET", key=cost.__getitem__)
        yield Row("loading 200 MB again", cost["ours"], peer, cost[peer], 1.7)
        yield Row("the first load of 200 MB", cost["first"], peer, cost[peer], 0.8)

        sendfile.http.call("PUT", "/t", npy_pieces(large))
        cost = race(
            {
                "ours": download(ours.http, DATA, large),
                "h5grove": download(h5grove.http, H5_DATA, large),
                "nginx": download(nginx.http, "/t", large),
                "nginx with sendfile": download(sendfile.http, "/t", large),
            }
        )
        peer = min("nginx", "nginx with sendfile", key=cost.__getitem__)
        yield Row("downloading 200 MB", cost["ours"], "h5grove", cost["h5grove"], 2)
        yield Row("downloading 200 MB", cost["ours"], peer, cost[peer], 1.2)


def download(http: Http, path: str, array: Array) -> Work:
    return Work(
        lambda: http.call("GET", path), lambda body: np.array_equal(elements(body, array), array)
    )


def _first_load(http: Http, array: Array) -> Work:
    path, turns = "/v1/tensors/new/data", itertools.count()
    return Work(
        lambda: http.call("PUT", path, npy_pieces(array)),
        _holds(http, path, array),
        lambda: next(turns) and http.call("DELETE", "/v1/tensors/new"),
    )


def _holds(http: Http, path: str, array: Array) -> Callable[[object], bool]:
    return _is(array, lambda: http.call("GET", path))


def _is(array: Array, fetch: Callable[[], Array]) -> Callable[[object], bool]:
    return lambda _: np.array_equal(elements(fetch(), array), array)

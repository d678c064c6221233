"""The jobs that the wide table times, each done in every way that offers it."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import orjson

from benchmarks.harness.servers import Server
from benchmarks.harness.timing import Work, command
from benchmarks.harness.wire import Pieces, elements, npy_pieces
from benchmarks.suites.inspection import numpy_comparison, numpy_image, numpy_statistics
from core import NumPyBinLoader, Reader, Selection, View, define
from core.dtypes import Array, as_bytes
from core.inspection.comparison import compare
from core.inspection.part import Part
from core.inspection.statistics import summarize
from core.inspection.tolerance import Tolerance
from core.limits import Limits
from tensorside_client import Client


class Job(NamedTuple):
    name: str
    numpy: Callable[[], object]
    ways: dict[str, Work]
    body: Pieces = ()
    answer_bytes: int = 0


class Jobs:
    def __init__(self, server: Server, client: Client, array: Array) -> None:
        self._server, self._client, self._array = server, client, array
        self._file, self._room = server.folder / "t.npy", array.copy()
        np.save(self._file, array)
        self._tensor = client.load("t", array, layout="NHWC")
        self._reader = Reader(define(array.dtype, array.shape), array)

    def all(self) -> Iterator[Job]:
        array = self._array
        yield from (self._load(), self._buffer(), self._point(), self._write_point())
        yield from self._points()
        yield from self.features()
        yield self._read("download", array)
        yield self._read("download as NCHW", array.transpose(0, 3, 1, 2), layout="NCHW")
        yield self._read("a channel plane", array[0, :, :, 1], n=0, c=1)
        yield self._json()
        if array.nbytes < 1 << 30:  # NumPy's calls take several times the array's size
            yield from (self._statistics(), self._comparison())
        yield self._image()

    def features(self) -> Iterator[Job]:
        array, rng = self._array, np.random.default_rng(2)
        points = rng.integers(array.shape[:3], size=(2000, 3))
        index, rows = tuple(points.T), array[tuple(points.T)]
        right, body = partial(_same, rows), npy_pieces(points)
        ways = {
            "core": Work(partial(self._reader.gather, points, "nhw"), right),
            "HTTP": Work(
                lambda: elements(self._http("POST", "/gather?axes=nhw", body), rows), right
            ),
            "client": Work(partial(self._tensor.gather, points, axes="nhw"), right),
        }
        yield Job(
            "gather 2,000 vectors", partial(array.__getitem__, index), ways, body, rows.nbytes
        )

        view = View(self._reader.info, self._room)
        ways = {
            "core": Work(
                partial(view.scatter, points, rows, "nhw"), lambda _: right(self._room[index])
            ),
            "client": Work(partial(self._tensor.scatter, points, rows, axes="nhw"), self._holds),
        }
        numpy = partial(self._room.__setitem__, index, rows)
        yield Job("scatter 2,000 vectors", numpy, ways, [*body, as_bytes(rows)])

        pooled = partial(array.mean, (1, 2), np.float64)
        means = pooled()
        close = partial(np.allclose, means)
        ways = {
            "core": Work(partial(self._reader.reduce, "mean", "hw"), close),
            "HTTP": Work(
                lambda: elements(self._http("GET", "/reduce?op=mean&over=hw"), means), close
            ),
            "client": Work(partial(self._tensor.reduce, "mean", over="hw"), close),
        }
        yield Job("mean over h and w", pooled, ways, (), means.nbytes)

    def _http(self, method: str, tail: str, body: Pieces = ()) -> Array:
        return self._server.http.call(method, f"/v1/tensors/t{tail}", body)

    def _json_of(self, method: str, tail: str, body: Pieces = ()) -> Any:
        return orjson.loads(self._http(method, tail, body).data)

    def _tensorctl(self, *words: object) -> bytes:
        return command("tensorctl", "--url", self._server.url, *words)

    def _holds(self, _: object) -> bool:
        return _same(self._array, elements(self._http("GET", "/data"), self._array))

    def _load(self) -> Job:
        def numpy() -> None:
            with open(self._file, "rb", buffering=0) as file:
                file.readinto(as_bytes(self._room))

        loader, body = NumPyBinLoader(self._file), npy_pieces(self._array)
        fill = partial(loader.fill_tensor, self._reader.info, self._room)
        ways = {
            "core": Work(fill, lambda _: _same(self._array, self._room)),
            "HTTP": Work(partial(self._http, "PUT", "/data", body), self._holds),
            "client": Work(partial(self._client.load, "t", self._array), self._holds),
            "tensorctl": Work(partial(self._tensorctl, "load", self._file), self._holds),
        }
        return Job("load", numpy, ways, body)

    def _buffer(self) -> Job:
        body = [as_bytes(self._array)]
        ways = {"HTTP": Work(partial(self._http, "PUT", "/buffer", body), self._holds)}
        return Job("write the buffer", partial(np.copyto, self._room, self._array), ways, body)

    def _point(self) -> Job:
        right, words = self._array.item(0, 3, 4, 2).__eq__, ["h=3", "w=4", "c=2"]
        ways = {
            "core": Work(partial(self._reader.at, 0, 3, 4, 2), right),
            "HTTP": Work(lambda: self._json_of("GET", "/at?h=3&w=4&c=2")["value"], right),
            "client": Work(partial(self._tensor.at, h=3, w=4, c=2), right),
            "tensorctl": Work(lambda: orjson.loads(self._tensorctl("at", "t", *words)), right),
        }
        return Job("one element", partial(self._array.item, 0, 3, 4, 2), ways)

    def _write_point(self) -> Job:
        value = self._array.item(0)
        body = [orjson.dumps({"value": value})]
        ways = {
            "HTTP": Work(partial(self._http, "PUT", "/at?index=0,0,0,0", body), self._holds),
            "client": Work(partial(self._tensor.__setitem__, (0, 0, 0, 0), value), self._holds),
        }
        return Job("write one element", partial(self._room.__setitem__, (0, 0, 0, 0), value), ways)

    def _points(self) -> Iterator[Job]:
        rows = np.random.default_rng(1).integers(self._array.shape, size=(100_000, 4))
        expected, body = self._array[tuple(rows.T)], npy_pieces(rows)
        right = partial(_same, expected)
        ways = {
            "core": Work(partial(self._reader.gather, rows, range(4)), right),
            "HTTP": Work(lambda: elements(self._http("POST", "/at", body), expected), right),
            "client": Work(partial(self._tensor.at, index=rows), right),
        }
        yield Job("100,000 points", lambda: self._array[tuple(rows.T)], ways, body, expected.nbytes)

        text = orjson.dumps(dict(zip("nhwc", rows.T.tolist(), strict=True)))

        def numpy() -> bytes:
            return _json_text(self._array[tuple(map(np.array, orjson.loads(text).values()))])

        ask = Work(partial(self._http, "POST", "/at", [text]), partial(_same_json, expected))
        yield Job("100,000 points in JSON", numpy, {"HTTP": ask}, [text], len(numpy()))

    def _read(self, name: str, part: Array, layout: str | None = None, **axes: Any) -> Job:
        right, pairs = partial(_same, part), [f"{axis}={at}" for axis, at in axes.items()]
        saved, order = self._server.folder / "saved.npy", [f"layout={layout}"] * bool(layout)
        get = "get", "t", *pairs, *[f"--{option}" for option in order], "-o", saved
        query = "&".join(pairs + order)
        ways = {
            "core": Work(lambda: self._reader.select(Selection(axes), layout).array(), right),
            "HTTP": Work(lambda: elements(self._http("GET", f"/data?{query}"), part), right),
            "client": Work(partial(self._tensor.read, layout=layout, **axes), right),
            "tensorctl": Work(
                partial(self._tensorctl, *get),
                lambda _: right(np.load(saved, mmap_mode="r")),
                partial(saved.unlink, missing_ok=True),
            ),
        }
        if part.flags.c_contiguous:
            del ways["core"]  # a view, which costs nothing
        return Job(name, partial(part.copy, "C"), ways, (), part.nbytes)

    def _json(self) -> Job:
        part = self._array[0, :8]
        ask = partial(self._http, "GET", "/data?n=0&h=:8&format=json")
        ways = {"HTTP": Work(ask, partial(_same_json, part))}
        return Job("8 rows in JSON", partial(_json_text, part), ways, (), len(_json_text(part)))

    def _statistics(self) -> Job:
        mean = self._array.mean(dtype=np.float64)

        def right(found: Any) -> bool:
            return math.isclose(found["mean"], mean, rel_tol=1e-9)

        part = Part.of(self._reader, Selection())
        ways = {
            "core": Work(partial(summarize, part, Limits()), right),
            "HTTP": Work(partial(self._json_of, "GET", "/stats"), right),
            "client": Work(self._tensor.stats, right),
            "tensorctl": Work(partial(self._tensorctl, "stats", "t")),
        }
        return Job("statistics", partial(numpy_statistics, self._array), ways)

    def _comparison(self) -> Job:
        def right(found: Any) -> bool:
            return bool(found["close"] and found["count"] == self._array.size)

        part, body = Part.of(self._reader, Selection()), npy_pieces(self._array)
        ways = {
            "core": Work(partial(compare, part, self._reader, Tolerance(), Limits()), right),
            "HTTP": Work(partial(self._json_of, "POST", "/compare", body), right),
            "client": Work(partial(self._tensor.compare, self._array), right),
            "tensorctl": Work(partial(self._tensorctl, "compare", "t", self._file)),
        }
        return Job("comparison", partial(numpy_comparison, self._array, self._room), ways, body)

    def _image(self) -> Job:
        ways = {
            "HTTP": Work(partial(self._http, "GET", "/image?n=0&c=1")),
            "client": Work(partial(self._tensor.image, n=0, c=1)),
        }
        plane = self._array[0, :, :, 1]
        return Job("a heat map", partial(numpy_image, plane), ways, (), len(numpy_image(plane)))


def _same(expected: Array, found: Array) -> bool:
    bits = f"u{expected.itemsize}"
    return np.array_equal(found.view(bits), expected.view(bits))


def _json_text(values: Array) -> bytes:
    exact = values if values.dtype.kind == "u" else values.astype(np.float64)
    return orjson.dumps({"values": exact}, option=orjson.OPT_SERIALIZE_NUMPY)


def _same_json(expected: Array, body: Array) -> bool:
    return np.array_equal(orjson.loads(body.data)["values"], expected.astype(np.float64))

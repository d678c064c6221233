"""Random tensors, writes and reads through HTTP, each repeated on a NumPy twin."""

import io

import numpy as np
import pytest

from tests.api.wire import chunked
from tests.support.api import assert_same, fetch, npy, ok, register, url
from tests.support.arrays import (
    random_bits,
    random_dtype,
    random_index,
    random_layout,
    random_shape,
)


class Twin:
    """A padded tensor or a sub-tensor of one, and the same in NumPy: `array`, inside `buffer`."""

    def __init__(self, http, name, rng):
        self.http, self.name, self.rng = http, name, rng
        dtype, shape = random_dtype(rng), random_shape(rng, lengths=(1, 2, 3, 4, 5))
        self.layout = random_layout(rng, len(shape)) if rng.random() < 0.8 else None
        padding = rng.integers(0, 3, (len(shape), 2)) * rng.integers(2)
        fields = {"dtype": dtype.name, "layout": self.layout, "padding": padding.tolist()}
        register(http, name, shape=shape, **fields)
        self.array = self.buffer = random_bits(rng, (shape + padding.sum(1)).astype(int), dtype)
        ok(http.put(url(name, "/buffer"), content=self.buffer.tobytes()))
        self.version = 1
        self._narrow(padding[:, 0], shape)
        for _ in range(rng.integers(3)):
            origin = [int(rng.integers(min(length, 2))) for length in self.array.shape]
            self._narrow(origin, np.subtract(self.array.shape, origin))
            parent, self.name = self.name, f"{self.name}/box"
            register(http, self.name, parent=parent, origin=origin, shape=self.array.shape)

    def part(self):
        """A random selection in a random axis order, as a query and as a view."""
        index = random_index(self.rng, self.array.shape)
        view, texts = self.array[(*index, ...)], list(map(as_text, index))
        query = self._choosing(texts)
        kept = [x for x, at in zip(self.layout or "", index, strict=False) if type(at) is slice]
        if kept and self.rng.random() < 0.7:
            order = self.rng.permutation(len(kept))
            return query | {"layout": "".join(kept[at] for at in order)}, view.transpose(order)
        return query, view

    def points(self, count):
        return (self.rng.random((count, self.array.ndim)) * self.array.shape).astype(int)

    def point(self):
        point = tuple(self.points(1)[0].tolist())
        return self._choosing(list(map(str, point))), point

    def _choosing(self, texts):
        if self.layout and self.rng.random() < 0.6:
            return dict(zip(self.layout.lower(), texts, strict=True))
        return {"index": ",".join(texts)}

    def _narrow(self, origin, shape):
        box = [slice(at, at + length) for at, length in zip(origin, shape, strict=True)]
        self.array = self.array[(*box, ...)]


def as_text(item):
    if type(item) is int:
        return str(item)
    return ":".join("" if at is None else str(at) for at in (item.start, item.stop, item.step))


def as_json(value):
    if isinstance(value, list):
        return list(map(as_json, value))
    if isinstance(value, complex):
        return as_json([value.real, value.imag])
    return {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}.get(repr(value), value)


def load_a_part(twin):
    rng, (query, view) = twin.rng, twin.part()
    view[...] = file = random_bits(rng, view.shape, view.dtype)
    if file.dtype.isbuiltin == 1 and rng.integers(2):
        file = file.byteswap().view(file.dtype.newbyteorder())
    body = npy(file.reshape((1,) * rng.integers(2) + file.shape).copy(rng.choice(["C", "F"])))
    ways = {"content": body}, {"content": chunked(body, 61)}, {"files": {"file": body}}
    return twin.http.put(url(twin.name, "/data"), params=query, **ways[rng.integers(3)])


def write_an_element(twin):
    query, point = twin.point()
    value = random_bits(twin.rng, (), twin.array.dtype).item()
    twin.array[point] = value = value if value == value else 1  # JSON has no NaN payloads
    return twin.http.put(url(twin.name, "/at"), params=query, json={"value": as_json(value)})


def check_reads(twin):
    http, name = twin.http, twin.name

    def check(reply, key, expected):
        answer = ok(reply).json()
        assert repr(answer[key]) == repr(as_json(expected.tolist()))
        assert answer["version"] == twin.version

    assert http.get(url(name, "/buffer")).content == twin.buffer.tobytes()
    query, view = twin.part()
    assert_same(fetch(http, name, **query), view)
    check(http.get(url(name, "/data"), params=query | {"format": "json"}), "values", view)
    query, point = twin.point()
    check(http.get(url(name, "/at"), params=query), "value", twin.array[(*point, ...)])
    points = twin.points(5)
    values = np.stack([twin.array[(*point, ...)] for point in points])
    check(http.post(url(name, "/at"), json={"index": points.tolist()}), "values", values)
    reply = ok(http.post(url(name, "/at"), content=npy(points)))
    assert_same(np.load(io.BytesIO(reply.content)).view(values.dtype), values)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("seed", range(100))
def test_every_read_after_every_write_agrees_with_numpy(http, name, seed):
    twin = Twin(http, name, np.random.default_rng(seed))
    for write in (load_a_part, write_an_element, load_a_part):
        twin.version += 1
        assert ok(write(twin)).json()["version"] == twin.version
        check_reads(twin)

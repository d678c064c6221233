"""One client's random requests. Each element is its write's stamp and its own position.

`kept` is never deleted, and has the halves `kept0` and `kept1` as sub-tensors. The twins are only
loaded together, as an archive. The `churn` names are loaded in two shapes, and deleted.
"""

import http.client
import io
import itertools
import json
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np

from benchmarks.soak.history import ABSENT, Event
from benchmarks.soak.service import Service, npy
from core.dtypes import Array

HALF = (256, 512)  # 1 MiB: a half is written on the event loop, and the whole in a thread
HALVES = ("kept0", "kept1")
CHURN = ("churn0", "churn1")
TWINS = ("twin0", "twin1")

_SMALL_SHAPES = ((40, 50), (50, 40))
_POSITION_BITS = 20
_stamps = itertools.count(ABSENT + 1)


class WrongAnswer(Exception):
    pass


class Client:
    def __init__(self, service: Service, seed: int) -> None:
        self.events: list[Event] = []
        self.faults: list[str] = []
        self._connection, self._random = service.connection(), random.Random(seed)

    def populate(self) -> None:
        self._call("PUT", "tensors/kept", _json(dtype="int64", shape=(2, *HALF)))
        for half, name in enumerate(HALVES):
            box = _json(parent="kept", origin=(half, 0, 0), shape=(1, *HALF))
            self._call("PUT", f"tensors/{name}", box)
        self.load_kept()
        self.load_twins()
        for name in CHURN:
            self.delete_churn(name)

    def read_everything(self) -> None:
        self.read_kept()
        self.compare_twins()
        for name in (*CHURN, *TWINS):
            self.read_small(name)

    def run_until(self, deadline: float) -> None:
        pick = self._random.choice
        requests: list[Callable[[], None]] = [
            self.load_kept,
            self.load_half,
            self.scatter_half,
            self.load_twins,
            lambda: self.load_churn(pick(CHURN)),
            lambda: self.load_churn(pick(CHURN)),
            lambda: self.delete_churn(pick(CHURN)),
            self.read_kept,
            self.gather_rows,
            self.read_point,
            self.read_point,
            self.compare_twins,
            lambda: self.read_small(pick(CHURN)),
            lambda: self.read_small(pick(CHURN + TWINS)),
        ]
        while time.monotonic() < deadline:
            with suppress(OSError, http.client.HTTPException):
                for _ in range(8):
                    pick(requests)()
            self.close()  # so that the next may reach the other worker

    def close(self) -> None:
        self._connection.close()

    def load_kept(self) -> None:
        with self._write(*HALVES) as (event, stamp):
            values = np.stack([_stamped(stamp, HALF)] * 2)
            route, body = self._random.choice(
                [("data", self._file(values)), ("buffer", values.tobytes())]
            )
            event.version = 0
            event.version = self._version(self._call("PUT", f"tensors/kept/{route}", body))

    def load_half(self) -> None:
        half = self._random.randrange(2)
        url = self._random.choice([f"kept{half}/data", f"kept/data?index={half}"])
        with self._write(HALVES[half]) as (event, stamp):
            event.version, body = 0, self._file(_stamped(stamp, HALF))
            event.version = self._version(self._call("PUT", f"tensors/{url}", body))

    def scatter_half(self) -> None:
        """Every row, in any order. Some come twice, and the first time with wrong values."""
        half, rows = self._random.randrange(2), self._random.sample(range(HALF[0]), HALF[0])
        url = self._random.choice([f"kept{half}/scatter?index=0", f"kept/scatter?index={half}"])
        with self._write(HALVES[half]) as (event, stamp):
            values = _stamped(stamp, HALF)[rows[-9:] + rows]
            values[:9] = 0
            np.savez(body := io.BytesIO(), index=rows[-9:] + rows, values=values)
            event.version = 0
            descriptor = self._call("POST", f"tensors/{url}&axes=1", body.getvalue())
            event.version = self._version(descriptor)

    def load_twins(self) -> None:
        with self._write(*TWINS) as (_, stamp):
            values = _stamped(stamp, self._random.choice(_SMALL_SHAPES))
            np.savez(archive := io.BytesIO(), twin0=values, twin1=values)
            self._call("POST", "load?replace=true", archive.getvalue())

    def load_churn(self, name: str) -> None:
        with self._write(name) as (_, stamp):
            values = _stamped(stamp, self._random.choice(_SMALL_SHAPES))
            self._call("PUT", f"tensors/{name}/data?replace=true", self._file(values))

    def delete_churn(self, name: str) -> None:
        with self._request(True) as event:
            event.stamps[name] = ABSENT
            self._call("DELETE", f"tensors/{name}", may_lack=True)

    def read_kept(self) -> None:
        with self._request(False) as event:
            halves = np.load(io.BytesIO(self._call("GET", "tensors/kept/data")))
            event.stamps = dict(zip(HALVES, map(_stamp_of, halves), strict=True))
            event.version = int(self._headers["Tensor-Version"])

    def gather_rows(self) -> None:
        rows = self._random.choices(range(HALF[0]), k=self._random.choice([20, 400]))
        with self._request(False) as event:
            file = self._call("POST", "tensors/kept/gather?axes=1", npy(np.array(rows)))
            found = np.load(io.BytesIO(file))
            stamps = found[0, :, 0] >> _POSITION_BITS
            for half, stamp in enumerate(stamps):
                if not np.array_equal(found[:, half], _stamped(stamp, HALF)[rows]):
                    raise WrongAnswer(f"rows that began with write {stamp} were mixed or scrambled")
            event.stamps = dict(zip(HALVES, stamps.tolist(), strict=True))
            event.version = int(self._headers["Tensor-Version"])

    def read_point(self) -> None:
        name, row, column = self._random.choice(HALVES), *map(self._random.randrange, HALF)
        with self._request(False) as event:
            answer = json.loads(self._call("GET", f"tensors/{name}/at?index=0,{row},{column}"))
            stamp, position = divmod(answer["value"], 1 << _POSITION_BITS)
            if position != row * HALF[1] + column:
                raise WrongAnswer(f"{name} gave another element's value")
            event.stamps, event.version = {name: stamp}, answer["version"]

    def read_small(self, name: str) -> None:
        with self._request(False) as event:
            file = self._call("GET", f"tensors/{name}/data", may_lack=name in CHURN)
            event.stamps[name] = _stamp_of(np.load(io.BytesIO(file))) if file else ABSENT

    def compare_twins(self) -> None:
        with self._request(False):
            answer = self._call("POST", "tensors/twin0/compare?with=twin1&rtol=0&atol=0")
            if not json.loads(answer)["close"]:
                raise WrongAnswer("one twin was loaded without the other")

    @contextmanager
    def _request(self, writes: bool) -> Iterator[Event]:
        self.events.append(event := Event(writes, time.monotonic()))
        try:
            yield event
            event.answered = True
        except WrongAnswer as fault:
            self.faults.append(str(fault))
        except ConnectionRefusedError, FileNotFoundError:  # nothing was sent
            self.events.pop()
            time.sleep(0.05)
            raise
        finally:
            event.end = time.monotonic()

    @contextmanager
    def _write(self, *places: str) -> Iterator[tuple[Event, int]]:
        with self._request(True) as event:
            event.stamps = dict.fromkeys(places, stamp := next(_stamps))
            yield event, stamp

    def _call(self, method: str, url: str, body: bytes = b"", may_lack: bool = False) -> bytes:
        answer = self._connection.call(method, f"/v1/{url}", body)
        content, self._headers = answer.read(), answer.headers
        if answer.status == 404 and may_lack:
            return b""
        if answer.status >= 300:
            raise WrongAnswer(f"{method} {url}: {content.decode()}")
        return content

    def _file(self, values: Array) -> bytes:
        return npy(np.asarray(values, order=self._random.choice(("C", "F"))))

    @staticmethod
    def _version(descriptor: bytes) -> int:
        return int(json.loads(descriptor)["version"])


def _stamped(stamp: int, shape: tuple[int, ...]) -> Array:
    return np.arange(np.prod(shape)).reshape(shape) + (stamp << _POSITION_BITS)


def _stamp_of(values: Array) -> int:
    stamp = int(values.flat[0]) >> _POSITION_BITS
    if not np.array_equal(values, _stamped(stamp, values.shape)):
        raise WrongAnswer(f"a download that began with write {stamp} was mixed or scrambled")
    return stamp


def _json(**fields: object) -> bytes:
    return json.dumps(fields).encode()

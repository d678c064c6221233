"""The writes that the service makes by itself: following a source, and expiry."""

import http.client
import io
import json
import random
import time
from collections.abc import Callable
from contextlib import closing, suppress

import numpy as np

from benchmarks.soak.service import Service, npy

_CONVERGE_SECONDS = 30


class LiveClient:
    """Each tensor is filled with one number, which rises with each write."""

    def __init__(self, service: Service, seed: int) -> None:
        self.faults: list[str] = []
        self._service, self._random = service, random.Random(seed)
        self._published = self._seen = 0

    def run_until(self, deadline: float) -> None:
        while time.monotonic() < deadline:
            self._publish()
            with suppress(OSError, http.client.HTTPException):
                self._read_followed()
                self._race_an_expiry()
            time.sleep(0.01)

    def check_at_rest(self) -> None:
        self._call("PUT", "tensors/brief/data?ttl=0.01", npy(np.array(0)))
        self._await("the source was not followed", lambda: self._read_followed() == self._published)
        self._await("a ttl did not expire", lambda: self._call("GET", "tensors/brief") is None)

    def _publish(self) -> None:
        self._published += 1
        values = np.full(self._random.choice([(40, 50), (50, 40)]), self._published)
        hidden = self._service.source.with_name("next.npz")
        np.savez(hidden, a=values, b=values)
        hidden.replace(self._service.source / "followed.npz")

    def _read_followed(self) -> int:
        """Of two members of one file, the one read later is never the older."""
        for member in self._random.sample("ab", 2):
            file = self._call("GET", f"tensors/followed/{member}/data")
            numbers = [0] if file is None else np.unique(np.load(io.BytesIO(file))).tolist()
            if len(numbers) > 1 or numbers[0] < self._seen:
                self.faults.append(f"followed/{member} held {numbers[:3]} after {self._seen}")
            self._seen = numbers[0]
        return self._seen

    def _race_an_expiry(self) -> None:
        """A load that clears the expiry just as it falls due must not be deleted."""
        self._call("PUT", "tensors/brief/data?ttl=0.01", npy(np.array(0)))
        time.sleep(self._random.uniform(0, 0.15))
        self._call("PUT", "tensors/brief/data", npy(np.array(self._published)))
        time.sleep(0.05)
        found = self._call("GET", "tensors/brief/at")
        if found is None or json.loads(found)["value"] != self._published:
            self.faults.append(f"a load with no ttl was lost: {found!r}")

    def _await(self, fault: str, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _CONVERGE_SECONDS
        while not condition():
            if time.monotonic() > deadline:
                self.faults.append(fault)
                return
            time.sleep(0.05)

    def _call(self, method: str, url: str, body: bytes = b"") -> bytes | None:
        """None for a tensor that is not there."""
        with closing(self._service.connection()) as connection:
            response = connection.call(method, f"/v1/{url}", body)
            content = response.read()
        if response.status >= 300 and response.status != 404:
            self.faults.append(f"{method} {url}: {content.decode()}")
        return content if response.status < 300 else None

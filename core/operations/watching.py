"""Keeping the statistics of some tensors up to date: each version is measured at most once."""

import asyncio
import os
import time
from fcntl import LOCK_SH
from typing import TypedDict

from core.errors import TensorError
from core.inspection.part import Part
from core.inspection.statistics import summarize
from core.selection import Selection
from core.storage import Store
from core.storage.buffers.open_tensors import Lock
from core.storage.buffers.waiting import Attempt, WouldWait
from core.storage.changes import TensorChange
from core.storage.store import readable

_QUEUE_SECONDS = 0.1


class Figures(TypedDict):
    """Of one version; of a quantized tensor's real values."""

    id: int
    version: int
    modified: float
    nonfinite: int
    mean: float | None
    std: float | None
    nonfinite_versions: int  # among all that were measured under this name


class Report(TypedDict):
    tensors: dict[str, Figures]
    left_out: int


class Watcher:
    """It measures the first `most` names that it is told of. Another gets a deleted one's place."""

    def __init__(self, store: Store, most: int) -> None:
        self._store, self._most = store, most
        self._figures: dict[str, Figures] = {}
        self._watched: set[str] = set()
        self._left_out: dict[str, None] = {}  # these two are sets that keep their order
        self._due: dict[str, None] = {}
        self._has_work, self.changed = asyncio.Event(), asyncio.Event()

    def report(self) -> Report:
        """Any thread may ask."""
        return {"tensors": self._figures.copy(), "left_out": len(self._left_out)}

    def note(self, change: TensorChange) -> None:
        name = change.name
        if change.deleted:
            self._watched.discard(name)
            for by_name in (self._figures, self._left_out, self._due):
                by_name.pop(name, None)
        elif name in self._watched:
            self._due[name] = None
        else:
            self._left_out[name] = None
        while self._left_out and len(self._watched) < self._most:
            name = next(iter(self._left_out))
            self._watched.add(name)
            self._due[name] = self._left_out.pop(name)
        self._has_work.set()
        self.changed.set()

    async def run(self) -> None:
        while True:
            while not self._due:
                self._has_work.clear()
                await self._has_work.wait()
            name = next(iter(self._due))
            del self._due[name]
            try:
                figures, seconds = await asyncio.to_thread(self._measure, name)
            except WouldWait:  # it goes to the back, so that it holds up no other tensor
                self._due[name] = None
                continue
            except TensorError:  # deleted, torn or damaged: the last figures stay, and age
                continue
            if name in self._watched:
                self._figures[name] = figures
                self.changed.set()
            # As long a rest leaves half of the time to requests, and to the tensor's writers.
            await asyncio.sleep(seconds)

    def _measure(self, name: str) -> tuple[Figures, float]:
        """With the seconds for which it held the lock."""
        last = self._figures.get(name)
        with self._lock(name) as lock:
            started, modified = time.monotonic(), os.fstat(lock.fd).st_mtime
            if last and (last["id"], last["version"]) == lock.stamp:
                return {**last, "modified": modified}, 0
            reader = lock.tensor.reader
            if reader.info.quantization:
                reader = reader.dequantized()
            found = summarize(Part.of(reader, Selection(), None), self._store.limits)
        nonfinite = found["nan"] + found["posinf"] + found["neginf"]
        figures = Figures(
            id=lock.stamp.id,
            version=lock.stamp.version,
            modified=modified,
            nonfinite=nonfinite,
            mean=found["mean"],
            std=found["std"],
            nonfinite_versions=(last["nonfinite_versions"] if last else 0) + (nonfinite > 0),
        )
        return figures, time.monotonic() - started

    def _lock(self, name: str) -> Lock:
        """It queues for a moment, or a writer that is nearly always at work would keep it out."""
        tensors, attempt = self._store.tensors, Attempt(_QUEUE_SECONDS, time.time_ns())
        tensor = tensors.open(tensors.entry(name))
        return readable(tensors.lock_within(tensor, LOCK_SH, attempt))

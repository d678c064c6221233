"""Timing rivals in turns, so that a change in the machine's mood meets them all."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from core.dtypes import DTYPES, Array
from core.tensor import Shape

_LEAST_TURN_SECONDS = 0.05


class Work(NamedTuple):
    """Only `run` is timed. `check` gets the result of each turn's last run."""

    run: Callable[[], Any]
    check: Callable[[Any], object] = lambda _: True
    before: Callable[[], object] | None = None


class Row(NamedTuple):
    """`ours` and `theirs` are costs: less is better."""

    work: str
    ours: float
    peer: str
    theirs: float
    target: float | None = None
    unit: str = "s"

    def __str__(self) -> str:
        ratio = self.theirs / self.ours
        target = f"{self.target:.2g} ×" + " (missed)" * (ratio < self.target) if self.target else ""
        ours, theirs = (amount(cost, self.unit) for cost in (self.ours, self.theirs))
        return f"| {self.work} | {ours} | {self.peer} | {theirs} | {_round(ratio)} × | {target} |"


HEAD = "| Work | tensorside | Beside | Its cost | Speed | Target |\n|---|--:|---|--:|--:|--:|"


def amount(cost: float, unit: str = "s") -> str:
    if unit != "s":
        return f"{_round(cost)} {unit}"
    scale, name = (1e6, "µs") if cost < 1e-3 else (1e3, "ms") if cost < 1 else (1, "s")
    return f"{_round(cost * scale)} {name}"


def race(works: Mapping[str, Work], turns: int = 9) -> dict[str, float]:
    """The median seconds of each, after a turn to warm up."""
    seconds: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(turns + 1):
        for name, work in works.items():
            seconds[name].append(_turn(name, work))
    return {name: statistics.median(taken[1:]) for name, taken in seconds.items()}


def seconds_a_request(url: str, path: str, shape: Shape, token: str | None = None) -> float:
    """wrk on 32 connections. Each %d in `path` is a random position on the next axis."""
    draws = ", ".join(f"math.random(0, {length - 1})" for length in shape)
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(
            f'request = function() return wrk.format("GET", ("{path}"):format({draws})) end'
        )
        script.flush()
        headers = ["-H", f"Authorization: Bearer {token}"] if token else []
        report = command("wrk", "-t1", "-c32", "-d2", "-s", script.name, *headers, url).decode()
    if "Non-2xx" in report or "Socket errors" in report:
        raise RuntimeError(f"some requests failed:\n{report}")
    return 1 / float(re.findall(r"Requests/sec:\s+(\S+)", report)[0])


def command(*words: object) -> bytes:
    """What a program prints. tensorctl is found beside this Python."""
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return subprocess.check_output(list(map(str, words)), env=os.environ | {"PATH": path})


def sample(shape: Shape, dtype: str = "float32", seed: int = 0) -> Array:
    """Values such as a feature map or an image has."""
    rng = np.random.default_rng(seed)
    if DTYPES[dtype].kind == "u":
        return rng.integers(256, size=shape, dtype=np.uint8).astype(dtype, copy=False)
    return rng.standard_normal(shape, np.float32).astype(DTYPES[dtype], copy=False)


def _turn(name: str, work: Work) -> float:
    runs, spent = 0, 0.0
    while spent < _LEAST_TURN_SECONDS:
        if work.before is not None:
            work.before()
        started = time.perf_counter()
        result = work.run()
        spent += time.perf_counter() - started
        runs += 1
    if not work.check(result):
        raise RuntimeError(f"{name} gave a wrong answer")
    return spent / runs


def _round(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"

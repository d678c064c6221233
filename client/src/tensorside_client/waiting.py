"""Waiting by polling, with pauses that grow with the time waited."""

import time
from collections.abc import Callable, Iterator

_SHORTEST_PAUSE, _LONGEST_PAUSE = 50e-6, 0.025


def attempts(timeout: float | None) -> Iterator[None]:
    """Yields at once, and after each pause until the time is up."""
    started = time.monotonic()
    while True:
        yield
        waited = time.monotonic() - started
        if timeout is not None and waited >= timeout:
            return
        time.sleep(min(max(waited / 16, _SHORTEST_PAUSE), _LONGEST_PAUSE))


def wait_for_version(
    name: str, current: Callable[[], int], wanted: int, timeout: float | None
) -> int:
    for _ in attempts(timeout):
        if (version := current()) >= wanted:
            return version
    raise TimeoutError(f"{name} is still at version {version}, not {wanted}, after {timeout} s")

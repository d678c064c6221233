"""Waiting for a tensor's next version. The service holds each request until there is one."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from tensorside_client.errors import Busy, Conflict, TensorsideError
from tensorside_client.http import Download, NotModified, Transport
from tensorside_client.results import Descriptor
from tensorside_client.targets import query, tensor_path

if TYPE_CHECKING:
    from tensorside_client.arrays import Array

REQUEST_SECONDS = 30  # of one wait; proxies give up on a silent request after 60
OUTAGE_SECONDS = 10

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.01, 0.5
_PROXY_STATUSES = (502, 503, 504)


class Outage:
    """Bridges a restart of the service: requests that only read can safely be sent again."""

    def __init__(self) -> None:
        self._began: float | None = None

    def pause_or_raise(self, error: TensorsideError, deadline: float = math.inf) -> None:
        if not (isinstance(error, ConnectionError | Busy) or error.status in _PROXY_STATUSES):
            raise error
        now = time.monotonic()
        if self._began is None:
            self._began = now
        if now >= min(self._began + OUTAGE_SECONDS, deadline):
            raise error
        time.sleep(min(max(now - self._began, _SHORTEST_PAUSE), _LONGEST_PAUSE, deadline - now))

    def end(self) -> None:
        self._began = None


def wait_for_version(
    transport: Transport, known: Descriptor, wanted: int, timeout: float | None
) -> Descriptor:
    """Raises Conflict if the name has come to stand for another tensor than the known one."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    name, outage = known["name"], Outage()
    seen = min(known["version"] or 0, max(wanted - 1, 0))
    while True:
        left = max(min(deadline - time.monotonic(), REQUEST_SECONDS), 0)
        later = {"after_version": seen, "wait": left} if wanted > 0 else {}
        try:
            target = tensor_path(name) + query({"if_id": known["id"], **later})
            latest: Descriptor = transport.json("GET", target, wait=left)
        except NotModified:
            pass
        except TensorsideError as error:
            outage.pause_or_raise(error, deadline)
            continue
        else:
            if (seen := latest["version"] or 0) >= wanted:
                return latest
        outage.end()
        if time.monotonic() >= deadline:
            raise TimeoutError(
                f"{name} is still at version {seen}, not {wanted}, after {timeout} s"
            )


def follow(
    transport: Transport, look_up_id: Callable[[], int], target: str
) -> Iterator[tuple[int, Array]]:
    """`target` is a raw read, with its query. Each version comes with the array's own response."""
    from tensorside_client.arrays import received

    def with_version(download: Download) -> tuple[int, Array]:
        return int(download.header("tensor-version")), received(download)

    id, version, outage = None, 0, Outage()
    while True:
        try:
            if id is None:
                id, version = look_up_id(), 0
            # Without the id, a new tensor that has reached the same version would go unnoticed.
            later = f"{target}&if_id={id}&after_version={version}&wait={REQUEST_SECONDS}"
            version, array = transport.request("GET", later, with_version, wait=REQUEST_SECONDS)
        except NotModified:
            outage.end()
        except Conflict:
            id = None
        except TensorsideError as error:
            outage.pause_or_raise(error)
        else:
            outage.end()
            yield version, array

"""Asking for a tensor's descriptor, now or after its next write."""

from typing import Protocol

from tensorside_client.http import Transport
from tensorside_client.results import Descriptor
from tensorside_client.targets import query, tensor_path


class Describe(Protocol):
    """`describe` for one name: all that a mapped tensor needs of the service."""

    def __call__(
        self, *, after_version: int | None = None, wait: float | None = None
    ) -> Descriptor: ...


def describe(
    transport: Transport, name: str, *, after_version: int | None = None, wait: float | None = None
) -> Descriptor:
    """With `after_version`, waits for a later version; TimeoutError after `wait` seconds.

    `after_version=0` also waits for a name that is not there yet.
    """
    target = tensor_path(name) + query({"after_version": after_version, "wait": wait})
    descriptor: Descriptor = transport.json("GET", target, wait=wait or 0)
    return descriptor

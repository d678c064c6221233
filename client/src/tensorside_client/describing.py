"""Asking for a tensor's descriptor."""

from collections.abc import Callable
from typing import TypeAlias

from tensorside_client.http import Transport
from tensorside_client.results import Descriptor
from tensorside_client.targets import tensor_path

Describe: TypeAlias = Callable[[], Descriptor]  # all that a mapped tensor needs of the service


def describe(transport: Transport, name: str) -> Descriptor:
    descriptor: Descriptor = transport.json("GET", tensor_path(name))
    return descriptor

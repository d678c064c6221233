"""The tensors in whatever a layer returns."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from tensorside_client.arrays import Values
from tensorside_client.conversion import is_torch_tensor


def tensors_in(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each with its path, such as `/0/logits`. None, and any other object, holds none."""
    if is_torch_tensor(value) and value.is_nested:  # as in a TransformerEncoder with padding
        value = value.unbind()
    if is_torch_tensor(value) or isinstance(value, np.ndarray | Values):
        yield path, value
        return
    for key, part in _parts(value):
        yield from tensors_in(part, f"{path}/{key}")


def _parts(value: Any) -> Iterable[tuple[object, Any]]:
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, tuple | list):
        return zip(getattr(value, "_fields", range(len(value))), value, strict=True)
    if dataclasses.is_dataclass(value):
        return [(x.name, getattr(value, x.name, None)) for x in dataclasses.fields(value)]
    if isinstance(value, SimpleNamespace):
        return vars(value).items()
    return ()

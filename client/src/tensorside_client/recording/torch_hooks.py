"""Forward hooks that hand each module's result to a recording."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from tensorside_client.errors import InvalidRequest
from tensorside_client.recording.names import Globs, chosen
from tensorside_client.recording.run import Recording


@contextmanager
def hooked(
    model: torch.nn.Module, run: Recording, include: Globs | None, exclude: Globs | None
) -> Iterator[None]:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"record takes a torch.nn.Module; got a {type(model).__name__}")
    if isinstance(model, torch.jit.ScriptModule):
        raise InvalidRequest("TorchScript runs no hooks; record the module that it was made from")
    layers = _layers(model)
    with ExitStack() as hooks:
        for name in chosen(layers, include, exclude):
            hooks.enter_context(_hook(layers[name], partial(run.add, name)))
        hooks.enter_context(_hook(model, run.add_outputs))
        yield


def _layers(model: torch.nn.Module) -> dict[str, torch.nn.Module]:
    """By the names that they have without `torch.compile`, which wraps a module as `_orig_mod`."""
    layers: dict[str, torch.nn.Module] = {}
    for path, module in model.named_modules():
        name = ".".join(part for part in path.split(".") if part != "_orig_mod")
        if name and not isinstance(module, torch.jit.ScriptModule):
            layers.setdefault(name, module)
    return layers


@contextmanager
def _hook(module: torch.nn.Module, keep: Callable[[Any], None]) -> Iterator[None]:
    def on_forward(called: torch.nn.Module, _inputs: object, result: object) -> None:
        if called is module:  # a deep copy of the model has its hooks too, and keeps them
            keep(result)

    with module.register_forward_hook(on_forward):
        yield

"""Forward hooks that hand each module's result to a recording."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from tensorside_client.recording.names import Globs, chosen
from tensorside_client.recording.run import Recording


@contextmanager
def hooked(
    model: torch.nn.Module, run: Recording, include: Globs | None, exclude: Globs | None
) -> Iterator[None]:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"record takes a torch.nn.Module; got a {type(model).__name__}")
    layers = _layers(model, run.skipped)
    with ExitStack() as hooks:
        for name in chosen(layers, include, exclude):
            hooks.enter_context(_hook(layers[name], partial(run.add, name)))
        hooks.enter_context(_hook(model, run.add_outputs))
        yield


def _layers(model: torch.nn.Module, skipped: dict[str, str]) -> dict[str, torch.nn.Module]:
    """A compiled module is one layer. Hooks inside it are either never called, or split the
    compiled graph, and then a fault of its fused kernels would not show.
    """
    layers, hidden = {}, set()
    for name, module in model.named_modules():
        if module in hidden:
            continue
        if _is_compiled(module):
            hidden.update(module.modules())
            inside = f"{name}.*" if name else "*"
            skipped[inside] = "these are compiled; record the original module to see its layers"
        if name:
            layers[name] = module
    return layers


def _is_compiled(module: torch.nn.Module) -> bool:
    """By `torch.compile(module)`, or by `module.compile()`."""
    return hasattr(module, "_orig_mod") or module._compiled_call_impl is not None


@contextmanager
def _hook(module: torch.nn.Module, keep: Callable[[Any], None]) -> Iterator[None]:
    def on_forward(called: torch.nn.Module, _inputs: object, result: object) -> None:
        if called is module:  # a deep copy of the model has its hooks too, and keeps them
            keep(result)

    # The compiler must not trace the hook. To say so imports it, which takes seconds.
    hook = torch.compiler.disable(on_forward) if "torch._dynamo" in sys.modules else on_forward
    with module.register_forward_hook(hook):
        yield

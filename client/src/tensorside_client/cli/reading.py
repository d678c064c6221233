"""get and at."""

import os
import re
import sys
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

from tensorside_client import saving
from tensorside_client.cli.exits import UsageError
from tensorside_client.cli.output import show, show_json
from tensorside_client.cli.progress import progress_bar
from tensorside_client.client import Client
from tensorside_client.results import number
from tensorside_client.targets import query, selection, tensor_path


def get(client: Client, arguments: Namespace) -> None:
    if (arguments.name is None) == (arguments.prefix is None):
        raise UsageError("give either a name or --prefix")
    if arguments.name is None:
        name, file_format = arguments.prefix, "safetensors"
        save = _run_saver(client, arguments)
    else:
        name, file_format = arguments.name, _format(arguments)
        options = _view(arguments) | arguments.selection
        save = partial(client[name].save, format=file_format, **options)
    output = arguments.output or ("-" if file_format == "json" else _new_file(name, file_format))
    if output == "-" and file_format != "json" and sys.stdout.isatty():
        raise UsageError("a terminal cannot show these bytes; give -o FILE")
    with progress_bar(name) as progress:
        save(sys.stdout.buffer if output == "-" else output, progress=progress)
    if output == "-":
        sys.stdout.buffer.write(b"\n" * (file_format == "json"))
    elif arguments.json:
        show_json({"name": name, "path": output})
    elif not arguments.output:
        show(output)


def at(client: Client, arguments: Namespace) -> None:
    """Not through a handle, which would drop the version that came with the value."""
    axes = dict(arguments.selection)
    chosen = selection(axes.pop("index", None), axes)
    target = f"{tensor_path(arguments.name)}/at{query(_view(arguments), chosen)}"
    element = client.transport.json("GET", target)
    if arguments.json:
        show_json(element)
    else:
        show(repr(number(element["value"])))


def _format(arguments: Namespace) -> Any:
    if arguments.format:
        return arguments.format
    if arguments.output:
        return saving.format_for(arguments.output)
    return "json" if arguments.json else "npy"


def _run_saver(client: Client, arguments: Namespace) -> Callable[..., None]:
    if arguments.format or arguments.layout or arguments.dequantize:
        raise UsageError("--prefix saves the tensors as they are stored, in one .safetensors file")
    return partial(client.save, prefix=arguments.prefix)


def _view(arguments: Namespace) -> dict[str, Any]:
    return {"layout": arguments.layout, "dequantize": arguments.dequantize}


def _new_file(name: str, extension: str) -> str:
    """In the working folder, whatever the name holds. Two names may give the same file."""
    stem = re.sub(r"[^\w.-]+", "_", name).lstrip("._-")[:60].rstrip("_") or "tensor"
    if os.path.lexists(path := f"{stem}.{extension}"):
        raise UsageError(f"{path} exists; to overwrite it, give -o {path}")
    return path

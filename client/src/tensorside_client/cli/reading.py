"""get and at."""

import os
import re
import sys
from argparse import Namespace
from typing import Any

from tensorside_client.cli.exits import UsageError
from tensorside_client.cli.output import show, show_json
from tensorside_client.cli.progress import progress_bar
from tensorside_client.client import Client
from tensorside_client.results import number
from tensorside_client.targets import query, selection, tensor_path


def get(client: Client, arguments: Namespace) -> None:
    tensor = client[arguments.name]
    only_json = arguments.json and not arguments.output
    to_json = (arguments.output or "").lower().endswith(".json")
    file_format: Any = arguments.format or ("json" if only_json or to_json else "npy")
    output = arguments.output or (
        "-" if file_format == "json" else _new_file(tensor.name, file_format)
    )
    if output == "-" and file_format != "json" and sys.stdout.isatty():
        raise UsageError("a terminal cannot show these bytes; give -o FILE, or --format json")
    with progress_bar(tensor.name) as progress:
        tensor.save(
            sys.stdout.buffer if output == "-" else output,
            format=file_format,
            progress=progress,
            **_view(arguments),
            **arguments.selection,
        )
    if output == "-":
        sys.stdout.buffer.write(b"\n" * (file_format == "json"))
    elif arguments.json:
        show_json({"name": tensor.name, "path": output})
    elif not arguments.output:
        show(output)


def at(client: Client, arguments: Namespace) -> None:
    """Not through a handle, which would drop the version that came with the value."""
    axes = dict(arguments.selection)
    chosen = selection(axes.pop("index", None), axes)
    target = f"{tensor_path(arguments.name)}/at{query(_view(arguments), chosen)}"
    answer = client.transport.json("GET", target)
    if arguments.json:
        show_json(answer)
    else:
        show(repr(number(answer["value"])))


def _view(arguments: Namespace) -> dict[str, Any]:
    return {"layout": arguments.layout, "dequantize": arguments.dequantize}


def _new_file(name: str, extension: str) -> str:
    """In the working folder, whatever the name holds. Two names may give the same file."""
    stem = re.sub(r"[^\w.-]+", "_", name).lstrip("._-")[:60] or "tensor"
    if os.path.lexists(path := f"{stem}.{extension}"):
        raise UsageError(f"{path} exists; to overwrite it, give -o {path}")
    return path

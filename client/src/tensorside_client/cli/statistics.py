"""stats: one line a tensor, with whatever is wrong at its end."""

import sys
from argparse import Namespace
from typing import Any

from tensorside_client.cli import exits
from tensorside_client.cli.catalog import in_order_of_registration, none_under
from tensorside_client.cli.output import brief, shape_text, share, show_json, show_table
from tensorside_client.client import Client
from tensorside_client.errors import NotLoaded, TensorsideError
from tensorside_client.results import Record, Statistics
from tensorside_client.tensor import Tensor

_HEADINGS = ["NAME", "DTYPE", "SHAPE", "MIN", "MAX", "MEAN", "STD", "ZEROS", "HISTOGRAM", ""]
_NON_FINITE = {"nan": "NaN", "posinf": "+inf", "neginf": "-inf"}


def stats(client: Client, arguments: Namespace) -> int:
    results = [(tensor, _ask(tensor, arguments)) for tensor in _chosen(client, arguments)]
    if arguments.json:
        show_json([{"name": tensor.name, **_as_json(found)} for tensor, found in results])
    else:
        rows = [row for tensor, found in results for row in _rows(tensor, found, arguments)]
        show_table([_HEADINGS, *rows], "<<<>>>>><<")
    for _, found in results:
        # Among all under a prefix, a buffer that waits for its first write is nothing amiss.
        passed_over = isinstance(found, NotLoaded) and not arguments.names
        if isinstance(found, TensorsideError) and not passed_over:
            return exits.for_error(found)
    return exits.OK


def _chosen(client: Client, arguments: Namespace) -> list[Tensor]:
    if arguments.names and arguments.prefix is not None:
        raise exits.UsageError("give either names or --prefix")
    if arguments.names:
        return [client[name] for name in arguments.names]
    if not (tensors := client.tensors(arguments.prefix or "")):
        raise none_under(arguments.prefix)
    return in_order_of_registration(tensors)


def _ask(tensor: Tensor, arguments: Namespace) -> Statistics | TensorsideError:
    options = {key: getattr(arguments, key) for key in ("bins", "top", "by", "layout")}
    # Among many tensors, those without a quantization hold real values already.
    options["dequantize"] = arguments.dequantize and tensor.descriptor["quantization"] is not None
    try:
        return tensor.stats(**options, **arguments.selection)
    except TensorsideError as error:
        if not exits.concerns_one_tensor(error):
            raise
        return error


def _as_json(found: Statistics | TensorsideError) -> dict[str, Any]:
    if isinstance(found, TensorsideError):
        return {"error": {"code": found.code, "detail": found.detail}}
    return found


def _rows(
    tensor: Tensor, found: Statistics | TensorsideError, arguments: Namespace
) -> list[list[str]]:
    dtype = tensor.descriptor["dtype"]
    if tensor.descriptor["quantization"]:
        dtype += " as real" if arguments.dequantize else " as stored"
    part = " ".join(f"{key}={value}" for key, value in arguments.selection.items())
    start = [tensor.name, dtype, shape_text(tensor.shape) + (part and f" [{part}]")]
    if isinstance(found, TensorsideError):
        return [[*start, "not loaded" if isinstance(found, NotLoaded) else found.detail]]
    rows = [start + _figures(tensor, found)]
    # A slice of the axis leaves its lines numbered from 0, not as in the tensor.
    by = f"{arguments.by} #" if arguments.selection else f"{arguments.by}="
    for position, figures in enumerate(found.get("by") or ()):
        rows.append([f"  {by}{position}", "", "", *_figures(tensor, figures)])
    for rank, entry in enumerate(found.get("top") or (), 1):
        rows.append([f"  top {rank}", f"{entry.value!r} at {tensor.label(entry['index'])}"])
    return rows


def _figures(tensor: Tensor, figures: Record) -> list[str]:
    moments = [brief(figures[key]) for key in ("min", "max", "mean", "std")]
    counts = (figures.get("histogram") or {}).get("counts", [])
    zeros = share(figures.zeros, figures["count"])
    return [*moments, zeros, _sparkline(counts), _remarks(tensor, figures)]


def _remarks(tensor: Tensor, figures: Record) -> str:
    odd = [f"{figures[key]:,} {word}" for key, word in _NON_FINITE.items() if figures[key]]
    if odd:
        return f"{', '.join(odd)}! first at {tensor.label(figures.first_nonfinite)}"
    if figures["count"] < 2:
        return "" if figures["count"] else "empty"
    if figures.zeros == figures["count"]:
        return "all zero"
    return (
        "constant"
        if figures.min == figures.max and "complex" not in tensor.descriptor["dtype"]
        else ""
    )


def _sparkline(counts: list[int]) -> str:
    """Only an empty bin is blank, so that one outlier shows."""
    bars = " ▁▂▃▄▅▆▇█" if sys.stdout.encoding.lower().startswith("utf") else " .:-=+*#@"
    most = max(counts, default=0) or 1
    return "".join(bars[-(-count * (len(bars) - 1) // most)] for count in counts)

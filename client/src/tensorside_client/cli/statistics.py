"""stats: a line for each tensor, and for each position on an axis."""

import math
from argparse import Namespace
from collections.abc import Callable, Sequence

from tensorside_client.cli import exits
from tensorside_client.cli.output import show_json
from tensorside_client.client import Client
from tensorside_client.errors import TensorsideError, from_fields, none_under
from tensorside_client.hints import in_shell
from tensorside_client.results import Record
from tensorside_client.results.statistics import (
    by_label,
    finiteness,
    heading_of,
    is_suspect,
    non_finite_count,
    statistics_report,
)
from tensorside_client.tensor import Tensor


def _absmax(figures: Record) -> float:
    if non_finite_count(figures):
        return math.inf
    return float(max(abs(figures.min), abs(figures.max)))


SORT_KEYS: dict[str, Callable[[Record], float]] = {  # the largest comes first
    "absmax": _absmax,
    "max": lambda figures: figures.max,
    "min": lambda figures: -figures.min,
    "mean": lambda figures: figures.mean,
    "std": lambda figures: figures.std,
    "zeros": lambda figures: figures.zeros / figures["count"],
    "nonfinite": non_finite_count,
}


def stats(client: Client, arguments: Namespace) -> int:
    tensors = _statistics(client, arguments)
    shown = list(filter(is_suspect, tensors)) if arguments.nonfinite else tensors
    if arguments.by is None:
        shown = _arranged(shown, arguments)
    else:
        for tensor in shown:
            if "by" in tensor:
                tensor["by"] = _arranged(_numbered(tensor.by), arguments)
    if arguments.json:
        show_json(shown)
    else:
        part = " ".join(f"{key}={value}" for key, value in arguments.selection.items())
        by = by_label(arguments.by, bool(part))
        report = statistics_report(shown, by=by, part=part, wording=in_shell)
        if arguments.nonfinite:
            report = report._replace(after=[finiteness(tensors)])
        print(report.text())
    return _exit_code(tensors, arguments)


def _statistics(client: Client, arguments: Namespace) -> list[Record]:
    if arguments.names and arguments.prefix is not None:
        raise exits.UsageError("give either names or --prefix")
    if arguments.names:
        return [_ask(tensor, arguments) for tensor in [client[name] for name in arguments.names]]
    prefix = arguments.prefix or ""
    if arguments.by is None:
        options = {key: getattr(arguments, key) for key in ("bins", "top", "layout", "dequantize")}
        return client.stats(prefix, **options, **arguments.selection).tensors
    if not (tensors := client.tensors(prefix, order="loaded")):
        raise none_under(prefix)
    return [_ask(tensor, arguments) for tensor in tensors]  # a run's own request has no `by`


def _ask(tensor: Tensor, arguments: Namespace) -> Record:
    options = {key: getattr(arguments, key) for key in ("bins", "top", "by", "layout")}
    # Among many tensors, those without a quantization hold real values already.
    options["dequantize"] = arguments.dequantize and tensor.descriptor["quantization"] is not None
    heading = heading_of(tensor.descriptor, arguments.dequantize)
    try:
        return Record(heading | tensor.stats(**options, **arguments.selection))
    except TensorsideError as error:
        if not exits.concerns_one_tensor(error):
            raise
        return Record(heading | {"error": exits.problem_of(error)})


def _numbered(lines: list[Record]) -> list[Record]:
    for position, figures in enumerate(lines):
        figures["position"] = position
    return lines


def _arranged(lines: list[Record], arguments: Namespace) -> list[Record]:
    """A line with no finite value to sort by needs a look too, and comes first."""
    if arguments.sort is not None:
        key = SORT_KEYS[arguments.sort]

        def rank(figures: Record) -> float:
            if figures.get("count") == 0:
                return -math.inf
            return math.inf if figures.get("min") is None else key(figures)

        lines = sorted(lines, key=rank, reverse=True)
    return lines[: arguments.limit]


def _exit_code(tensors: Sequence[Record], arguments: Namespace) -> int:
    if arguments.nonfinite:
        return exits.DIFFERENT if any(map(is_suspect, tensors)) else exits.OK
    for tensor in tensors:
        # Among all under a prefix, a buffer that waits for its first write is nothing amiss.
        if "error" in tensor and (arguments.names or tensor.error["code"] != "not_loaded"):
            return exits.for_error(from_fields(tensor.error))
    return exits.OK

"""compare: two tensors, a tensor and a file, or the layers under two prefixes."""

import os
from argparse import Namespace
from typing import Any, NamedTuple

from tensorside_client.cli import exits
from tensorside_client.cli.catalog import in_order_of_registration, none_under
from tensorside_client.cli.loading import ARCHIVES
from tensorside_client.cli.output import brief, counted, share, show, show_json, show_table
from tensorside_client.cli.progress import progress_bar
from tensorside_client.client import Client
from tensorside_client.errors import (
    InvalidRequest,
    NotFound,
    RankMismatch,
    ShapeMismatch,
    TensorsideError,
)
from tensorside_client.hints import in_shell
from tensorside_client.results import Comparison
from tensorside_client.tensor import Tensor

KINDS = ("tensors", "file", "prefixes")

_HEADINGS = ["", "LAYER", "DIFFER", "MAX ERROR", "COSINE", "SNR dB", "WORST AT", ""]


class _Layer(NamedTuple):
    name: str  # less the prefix
    tensor: Tensor
    found: Comparison | TensorsideError | None  # None if both sides have no elements

    @property
    def close(self) -> bool:
        """What could not be compared is not."""
        return self.found is None or (isinstance(self.found, Comparison) and self.found.close)


def compare(client: Client, arguments: Namespace) -> int:
    kind = arguments.kind or _kind(client, arguments.actual, arguments.expected)
    close = _prefixes(client, arguments) if kind == "prefixes" else _pair(client, kind, arguments)
    return exits.OK if close else exits.DIFFERENT


def _kind(client: Client, actual: str, expected: str) -> str:
    is_file = os.path.exists(expected) and not os.path.isdir(expected)
    is_tensor = _is_tensor(client, expected)
    is_many = os.path.isdir(expected) or expected.lower().endswith(ARCHIVES)
    if is_many and not (is_tensor or client.tensors(expected)):
        raise exits.UsageError(
            f"load {expected} first, with tensorctl load --prefix; then compare the two prefixes"
        )
    if not _is_tensor(client, actual):
        if os.path.isfile(actual) and is_tensor:
            raise exits.UsageError(
                f"a file is the expected side, and goes last: {expected} {actual}"
            )
        if is_file or is_tensor:
            raise NotFound(f"no tensor is named {actual}; for prefixes, add --as prefixes")
        return "prefixes"
    if is_file and is_tensor:
        raise exits.UsageError(f"{expected} is a tensor and a file; add --as tensors or --as file")
    if not (is_file or is_tensor):
        raise NotFound(
            f"{expected} is neither a tensor nor a file; for prefixes, add --as prefixes"
        )
    return "file" if is_file else "tensors"


def _is_tensor(client: Client, text: str) -> bool:
    try:
        return text != "" and text in client
    except InvalidRequest:  # a path or a prefix need not be a valid name
        return False


def _options(arguments: Namespace) -> dict[str, Any]:
    options = {key: getattr(arguments, key) for key in ("rtol", "atol", "layout", "dtype")}
    return options | dict(arguments.selection)


def _pair(client: Client, kind: str, arguments: Namespace) -> bool:
    tensor = client[arguments.actual]
    expected = arguments.expected if kind == "file" else client[arguments.expected]
    found: Comparison | TensorsideError
    try:
        with progress_bar(arguments.expected) as progress:
            found = tensor.compare(expected, progress=progress, **_options(arguments))
    except (RankMismatch, ShapeMismatch) as error:
        found = error
    layer = _Layer(tensor.name, tensor, found)
    if arguments.json:
        show_json(_as_json(layer))
    elif isinstance(found, TensorsideError):
        show(f"different: {found.explained(in_shell)}")
    else:
        _show_pair(tensor, found)
    return layer.close


def _show_pair(tensor: Tensor, found: Comparison) -> None:
    of_all = f"{found.mismatches:,} of {counted(found['count'], 'element')}"
    differ = f"{of_all} ({share(found.mismatches, found['count'])}) beyond the tolerance"
    show(f"close: {counted(found['count'], 'element')}" if found else f"different: {differ}")
    if not found.max_abs_error:
        return
    worst = found.worst
    rows = [
        ["worst", f"{worst.value!r} for {worst.expected!r}, at {tensor.label(worst['index'])}"],
        ["max abs error", brief(found.max_abs_error)],
        ["max rel error", brief(found.max_rel_error)],
        ["atol needed", repr(found.atol_needed)],
        ["cosine", _cosine(found)],
        ["SNR", f"{brief(found.snr_db)} dB"],
    ]
    show_table(rows, "<<")


def _prefixes(client: Client, arguments: Namespace) -> bool:
    actual, expected = arguments.actual, arguments.expected
    if actual == expected:
        raise exits.UsageError(f"both prefixes are {actual!r}, which could show no difference")
    ours, theirs = _under(client, actual, expected), _under(client, expected, actual)
    options = _options(arguments)
    layers = [_layer(name, ours[name], theirs[name], options) for name in ours if name in theirs]
    only_ours = [name for name in ours if name not in theirs]
    only_theirs = [name for name in theirs if name not in ours]
    first = next((layer for layer in layers if not layer.close), None)
    compared = any(layer.found is not None for layer in layers)
    close = compared and first is None and (arguments.common or not (only_ours or only_theirs))
    if arguments.json:
        show_json(
            {
                "close": close,
                "first_divergence": first and first.name,
                "layers": [{"name": layer.name, **_as_json(layer)} for layer in layers],
                "only_in_a": only_ours,
                "only_in_b": only_theirs,
            }
        )
        return close
    if layers:
        show_table([_HEADINGS, *(_row(layer, layer is first) for layer in layers)], "<<>>>><<")
    for prefix, names in ((actual, only_ours), (expected, only_theirs)):
        for name in names:
            show(f"only under {prefix}: {name}")
    show(_verdict(layers, first, close) if compared else "different: nothing to compare")
    return close


def _under(client: Client, prefix: str, other: str) -> dict[str, Tensor]:
    """If one prefix continues the other (`run`, `run2`), its tensors are its alone."""
    tensors = in_order_of_registration(client.tensors(prefix))
    if other.startswith(prefix):
        tensors = [tensor for tensor in tensors if not tensor.name.startswith(other)]
    if not tensors:
        raise none_under(prefix)
    return {tensor.name.removeprefix(prefix): tensor for tensor in tensors}


def _layer(name: str, ours: Tensor, theirs: Tensor, options: dict[str, Any]) -> _Layer:
    if not ours.size and ours.shape == theirs.shape:
        return _Layer(name, ours, None)
    if ours.ndim != len(options["layout"] or ""):  # as in an archive, it is for those of its rank
        options = options | {"layout": None}
    try:
        return _Layer(name, ours, ours.compare(theirs, **options))
    except TensorsideError as error:
        if not exits.concerns_one_tensor(error):
            raise
        return _Layer(name, ours, error)


def _as_json(layer: _Layer) -> dict[str, Any]:
    if isinstance(found := layer.found, TensorsideError):
        return {"close": False, "error": {"code": found.code, "detail": found.detail}}
    return {"close": True, "count": 0} if found is None else found


def _row(layer: _Layer, is_first: bool) -> list[str]:
    found, start = layer.found, ["ok" if layer.close else "DIFF", layer.name]
    mark = "<-- first to diverge" if is_first else ""
    if not isinstance(found, Comparison):
        return [*start, "empty" if found is None else f"{found.explained(in_shell)}  {mark}"]
    figures = share(found.mismatches, found["count"]), brief(found.max_abs_error), _cosine(found)
    worst = layer.tensor.label(found.worst["index"]) if found.max_abs_error else ""
    return [*start, *figures, brief(found.snr_db), worst, mark]


def _verdict(layers: list[_Layer], first: _Layer | None, close: bool) -> str:
    total = counted(len(layers), "layer")
    if first is not None:
        return f"different: {sum(not x.close for x in layers)} of {total}, first {first.name}"
    return f"close: {total}" if close else f"different: in names alone; --common passes {total}"


def _cosine(found: Comparison) -> str:
    return "-" if found.cosine is None else f"{found.cosine:.6f}"

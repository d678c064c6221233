"""compare: two tensors, a tensor and a file, two prefixes, or two files or folders."""

import json
import os
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from tensorside_client.cli import exits
from tensorside_client.cli.operands import kind_of
from tensorside_client.cli.output import show, show_json
from tensorside_client.cli.paths import holds_many, is_float_npy, is_npy, may_hold_tensors
from tensorside_client.cli.progress import progress_bar
from tensorside_client.client import Client
from tensorside_client.errors import BadFile, RankMismatch, ShapeMismatch, TensorsideError
from tensorside_client.hints import in_shell
from tensorside_client.results import RunComparison
from tensorside_client.results.text import counted
from tensorside_client.tensor import Tensor

_FOR_ALL = ("rtol", "atol", "min_snr", "layout")
_FOR_A_FILE = ("format", "shape", "scale", "zero_point")


def compare(client: Client, arguments: Namespace) -> int:
    actual, expected = arguments.actual, arguments.expected
    kind = arguments.kind = arguments.kind or kind_of(client, actual, expected)
    if kind == "files":
        close = _files(arguments)
    elif kind == "prefixes":
        _refuse(arguments, ("by", "dtype", *_FOR_A_FILE), "two tensors, not for two runs")
        if actual == expected:
            raise exits.UsageError(f"both prefixes are {actual!r}, which could show no difference")
        close = _runs(client, (actual, expected), arguments, {})
    else:
        close = _tensors(
            client[actual], expected if kind == "file" else client[expected], arguments
        )
    return exits.OK if close else exits.DIFFERENT


def _tensors(tensor: Tensor, expected: Tensor | str, arguments: Namespace) -> bool:
    _refuse(arguments, ("match", "map"), "two runs, not for two tensors")
    options = _options(arguments, *_FOR_ALL, "by") | arguments.selection
    options |= _description(arguments, of=arguments.expected)
    try:
        with progress_bar(arguments.expected) as progress:
            found = tensor.compare(expected, progress=progress, **options)
    except (RankMismatch, ShapeMismatch) as error:
        return _incomparable(error, arguments)
    if arguments.json:
        show_json(found)
        return found.close
    if "by" in found:
        print(found.by_report().text())
    print(found)
    return found.close


def _incomparable(error: TensorsideError, arguments: Namespace) -> bool:
    if arguments.json:
        show_json({"close": False, "error": exits.problem_of(error)})
    else:
        show(f"different: {error.explained(in_shell)}")
    return False


def _runs(
    client: Client, prefixes: tuple[str, str], arguments: Namespace, skipped: dict[str, str]
) -> bool:
    """A member that was `skipped` has not been compared, and so makes the runs differ."""
    found = client.compare(
        prefixes[0],
        prefixes[1],
        match=arguments.match or "names",
        pairs=None if arguments.map is None else _read_map(arguments.map),
        **_options(arguments, *_FOR_ALL, "common"),
        **arguments.selection,
    )
    close = found.close and not skipped
    if arguments.json:
        show_json(_as_json(found, *prefixes) | {"close": close, "skipped": skipped})
        return close
    report = found.report(in_shell, sides=(arguments.actual, arguments.expected))
    *lines, verdict = report.after
    lines += [f"skipped {name}: {detail}" for name, detail in skipped.items()]
    if found.close and skipped:
        verdict = f"different: {counted(len(skipped), 'member')} could not be compared"
    print(report._replace(after=[*lines, verdict]).text())
    return close


def _files(arguments: Namespace) -> bool:
    """In a service of its own, so that none need be running, and none is left with them."""
    paths = arguments.actual, arguments.expected
    for path in paths:
        os.stat(path)
    are_runs = holds_many(paths[0])
    if holds_many(paths[1]) != are_runs:
        raise exits.UsageError("give two archives or folders, or two files of one tensor each")
    if are_runs:
        _refuse(arguments, ("by", *_FOR_A_FILE), "two tensors, not for two runs")
    with Client.temporary() as client:
        if not are_runs:
            return _tensors(_loaded_file(client, arguments), paths[1], arguments)
        skipped = {}
        for path, prefix in zip(paths, ("a/", "b/"), strict=True):
            with progress_bar(path) as progress:
                options = _options(arguments, "layout", "dtype")
                loaded = client.load_many(path, prefix=prefix, progress=progress, **options)
            if not loaded.loaded:
                return _incomparable(BadFile(f"{path} holds no numeric array"), arguments)
            for name, detail in loaded.skipped.items():
                if may_hold_tensors(name, detail):
                    skipped[f"{name} in {path}"] = detail
        return _runs(client, ("a/", "b/"), arguments, skipped)


def _loaded_file(client: Client, arguments: Namespace) -> Tensor:
    with progress_bar(arguments.actual) as progress:
        options = _options(arguments, "layout") | _description(arguments, of=arguments.actual)
        return client.load("actual", arguments.actual, progress=progress, **options)


def _description(arguments: Namespace, of: str) -> dict[str, Any]:
    """The options describe a dump rather than a .npy, and a scale integers rather than floats."""
    options = _options(arguments, "dtype", *_FOR_A_FILE)
    if arguments.kind != "files":
        return options
    paths = arguments.actual, arguments.expected
    if list(filter(is_npy, paths)) == [of]:
        return {}
    if list(filter(is_float_npy, paths)) == [of]:
        return options | {"scale": None, "zero_point": None}
    return options


def _options(arguments: Namespace, *keys: str) -> dict[str, Any]:
    return {key: getattr(arguments, key) for key in keys}


def _refuse(arguments: Namespace, keys: Sequence[str], purpose: str) -> None:
    for key in keys:
        if getattr(arguments, key) is not None:
            raise exits.UsageError(f"--{key} is for {purpose}")


def _read_map(path: str) -> dict[str, str]:
    """A JSON object of A's names and B's, bare or under "pairs"; or two names on each line."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read()
        if text.lstrip().startswith("{"):
            pairs = json.loads(text, object_pairs_hook=list)
            if len(pairs) == 1 and pairs[0][0] == "pairs" and isinstance(pairs[0][1], list):
                pairs = pairs[0][1]
        else:
            lines = [line.strip() for line in text.splitlines()]
            pairs = [_names_on(line) for line in lines if line and not line.startswith("#")]
        names = dict(pairs)
        if len(names) < len(pairs):
            raise ValueError("a name of A's is there twice")
    except (ValueError, TypeError) as error:
        raise exits.UsageError(
            f'{path} must be JSON such as {{"a": "b"}}, or have two names on each line: {error}'
        ) from None
    return names


def _names_on(line: str) -> list[str]:
    names = line.split("\t" if "\t" in line else None)
    if len(names) != 2:
        raise ValueError(f"got {line!r:.80}")
    return names


def _as_json(found: RunComparison, actual: str, expected: str) -> dict[str, Any]:
    """Names are without their prefixes."""
    layers = [
        pair | {"name": pair.name.removeprefix(actual), "with": pair["with"].removeprefix(expected)}
        for pair in found.pairs
    ]
    return {
        "close": found.close,
        "first_divergence": found.first and found.first.removeprefix(actual),
        "largest_drop": found.largest_drop and found.largest_drop.removeprefix(actual),
        "layers": layers,
        "suspects": found.get("suspects", []),
        "only_in_a": [name.removeprefix(actual) for name in found.only],
        "only_in_b": [name.removeprefix(expected) for name in found.only_with],
    }

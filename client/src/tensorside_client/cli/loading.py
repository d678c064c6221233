"""load: files, archives, folders and checkpoints."""

import os
import sys
from argparse import Namespace
from typing import Any

from tensorside_client.cli.catalog import show_tensors
from tensorside_client.cli.exits import UsageError
from tensorside_client.cli.output import note, show_json
from tensorside_client.cli.paths import holds_many, is_single_file_name, stem_of
from tensorside_client.cli.progress import progress_bar
from tensorside_client.client import Client, Loaded
from tensorside_client.errors import BadFile

_FOR_ALL = ("layout", "dtype", "cast", "replace", "ttl")
_QUANTIZATION = ("quantize", "scale", "zero_point", "rounding")
_FOR_ONE = ("if_version", "if_id", "format", "shape", *_QUANTIZATION)


def load(client: Client, arguments: Namespace) -> None:
    """If a path fails, those before it stay loaded, and are reported."""
    plan = [(path, _tensor_name(path, arguments)) for path in arguments.paths]
    _check_options(plan, arguments)
    if len(plan) > 1:
        _check_no_name_twice(plan, arguments)
    done = Loaded([], {})
    try:
        for path, name in plan:
            loaded, skipped = _load_one(client, path, name, arguments)
            done.loaded.extend(loaded)
            done.skipped.update(skipped)
    except BaseException:
        if done.loaded:
            _report(done, arguments.json)
        raise
    _report(done, arguments.json)
    if not done.loaded:
        raise BadFile("nothing was loaded: there is no numeric array to load")


def _tensor_name(path: str, arguments: Namespace) -> str | None:
    """Without the prefix. None for an archive or a folder, whose members have their own names."""
    is_described = arguments.format is not None or arguments.shape is not None
    if path == "-":
        if is_described and arguments.name is None:
            raise UsageError("standard input has no name of its own; give --name")
        return arguments.name  # type: ignore[no-any-return]
    if arguments.source:
        is_single = is_described or arguments.name is not None or is_single_file_name(path)
    else:
        os.stat(path)  # a mistyped path stops the command before anything is loaded
        is_single = (is_described and not os.path.isdir(path)) or not holds_many(path)
    if not is_single:
        return None
    return stem_of(path) if arguments.name is None else str(arguments.name)


def _check_options(plan: list[tuple[str, str | None]], arguments: Namespace) -> None:
    many = [path for path, name in plan if name is None]
    if arguments.prune and not len(plan) == len(many) == 1:
        raise UsageError("--prune takes one archive or folder, which the prefix then holds alone")
    given = [key for key in ("name", "select", *_FOR_ONE) if _is_given(getattr(arguments, key))]
    if many and given:
        raise UsageError(
            f"--{given[0].replace('_', '-')} is for a file of one tensor, but {many[0]} is taken "
            "for an archive or a folder, whose members are named by --prefix"
        )


def _is_given(value: object) -> bool:
    return value is not None and value is not False


def _check_no_name_twice(plan: list[tuple[str, str | None]], arguments: Namespace) -> None:
    """Before anything is loaded, since the later file would overwrite the earlier one's tensor."""
    from tensorside_client.archives.folders import tensor_names

    advice = "load them one at a time, each with a --prefix of its own"
    taken: dict[str, str] = {}
    for path, name in plan:
        can_be_listed = not arguments.source and (os.path.isfile(path) or os.path.isdir(path))
        if name is None and not (can_be_listed and path != "-"):
            raise UsageError(f"the names in {path} cannot be checked against the others'; {advice}")
        names = tensor_names(path) if name is None else [name]
        for each in names:
            if each in taken:
                raise UsageError(
                    f"{taken[each]} and {path} would both load into "
                    f"{arguments.prefix}{each}; {advice}"
                )
        taken |= dict.fromkeys(names, path)


def _load_one(client: Client, path: str, name: str | None, arguments: Namespace) -> Loaded:
    options: dict[str, Any] = {key: getattr(arguments, key) for key in _FOR_ALL}
    if arguments.source:
        options["source"] = path
    else:
        options["data"] = sys.stdin.buffer if path == "-" else path
    with progress_bar(path) as progress:
        options["progress"] = progress
        if name is None:
            return client.load_many(prefix=arguments.prefix, prune=arguments.prune, **options)
        options |= {key: getattr(arguments, key) for key in _FOR_ONE} | arguments.selection
        return Loaded([client.load(arguments.prefix + name, **options)], {})


def _report(done: Loaded, as_json: bool) -> None:
    if as_json:
        skipped = [{"name": name, "detail": detail} for name, detail in done.skipped.items()]
        show_json({"loaded": [tensor.descriptor for tensor in done.loaded], "skipped": skipped})
        return
    show_tensors(done.loaded)
    for name, detail in done.skipped.items():
        note(f"skipped {name}: {detail}")

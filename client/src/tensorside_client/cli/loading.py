"""load: files, archives and folders."""

import os
import sys
from argparse import Namespace
from collections import Counter

from tensorside_client.cli.catalog import show_tensors
from tensorside_client.cli.exits import UsageError
from tensorside_client.cli.output import note, show_json
from tensorside_client.cli.progress import progress_bar
from tensorside_client.client import Client, Loaded
from tensorside_client.errors import BadFile

ARCHIVES = (".npz", ".safetensors")


def load(client: Client, arguments: Namespace) -> None:
    """If a path fails, those before it stay loaded, and are reported."""
    plan = [(path, _tensor_name(path, arguments)) for path in arguments.paths]
    _check(plan, arguments)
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
    """None for an archive or a folder, whose members have names of their own."""
    if not arguments.source and path != "-":
        os.stat(path)  # a mistyped path stops the command before anything is loaded
    if path.lower().endswith(ARCHIVES) or (not arguments.source and os.path.isdir(path)):
        return None
    if arguments.name is not None:
        return f"{arguments.prefix}{arguments.name}"
    if path == "-" or (arguments.source and not path.endswith(".npy")):
        return None
    return f"{arguments.prefix}{os.path.basename(path).removesuffix('.npy')}"


def _check(plan: list[tuple[str, str | None]], arguments: Namespace) -> None:
    for name, count in Counter(name for _, name in plan if name is not None).items():
        if count > 1:
            raise UsageError(f"{count} files would load into {name}; load them one at a time")
    for_one = {
        "--name": arguments.name is not None,
        "--select": arguments.selection,
        "--quantize": arguments.quantize,
        "--if-version": arguments.if_version is not None,
    }
    many = [path for path, name in plan if name is None]
    if many and (given := [option for option, value in for_one.items() if value]):
        raise UsageError(
            f"{given[0]} is for a .npy file, but {many[0]} is taken for an archive or a folder, "
            "whose members are named by --prefix"
        )


def _load_one(client: Client, path: str, name: str | None, arguments: Namespace) -> Loaded:
    options = {key: getattr(arguments, key) for key in ("layout", "dtype", "cast", "replace")}
    if arguments.source:
        options["source"] = path
    else:
        options["data"] = sys.stdin.buffer if path == "-" else path
    with progress_bar(path) as options["progress"]:
        if name is None:
            return client.load_many(prefix=arguments.prefix, **options)
        options |= {"quantize": arguments.quantize, "if_version": arguments.if_version}
        return Loaded([client.load(name, **options, **arguments.selection)], {})


def _report(done: Loaded, as_json: bool) -> None:
    if as_json:
        skipped = [{"name": name, "detail": detail} for name, detail in done.skipped.items()]
        show_json({"loaded": [tensor.descriptor for tensor in done.loaded], "skipped": skipped})
        return
    show_tensors(done.loaded)
    for name, detail in done.skipped.items():
        note(f"skipped {name}: {detail}")

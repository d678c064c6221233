"""ls, info, status and rm."""

from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tensorside_client.cli import exits
from tensorside_client.cli.output import note, show, show_json, show_table
from tensorside_client.client import Client
from tensorside_client.errors import Damaged, NotFound, none_under
from tensorside_client.results.text import byte_size, counted, shape_text
from tensorside_client.tensor import STATE_WORDS, Tensor


def ls(client: Client, arguments: Namespace) -> None:
    tensors = client.tensors(arguments.prefix, order=arguments.order)
    if arguments.json:
        show_json([tensor.descriptor for tensor in tensors])
    elif tensors:
        show_tensors(tensors)
    else:
        note(none_under(arguments.prefix).detail)


def info(client: Client, arguments: Namespace) -> None:
    descriptor = client[arguments.name].descriptor
    if arguments.json:
        show_json(descriptor)
        return
    units = dict.fromkeys(["strides", "offset", "size"], " bytes")
    fields = ((key, value) for key, value in descriptor.items() if value is not None)
    show_table(([key, f"{value}{units.get(key, '')}"] for key, value in fields), "<<")


def status(client: Client, arguments: Namespace) -> None:
    found = client.status()
    if arguments.json:
        show_json(found)
    else:
        show_table(_status_rows(found, ""), "<<")


def rm(client: Client, arguments: Namespace) -> None:
    if bool(arguments.names) == (arguments.prefix is not None):
        raise exits.UsageError("give either names or --prefix")
    if arguments.prefix is None:
        count = _delete_named(client, arguments.names, arguments.force)
    elif not (count := client.delete_prefix(arguments.prefix)) and not arguments.force:
        raise none_under(arguments.prefix)
    if arguments.json:
        show_json({"deleted": count})
    else:
        show(f"deleted {counted(count, 'tensor')}")


def show_tensors(tensors: Sequence[Tensor]) -> None:
    rows = [["NAME", "DTYPE", "SHAPE", "LAYOUT", "BUFFER", "VERSION", ""]]
    for tensor in tensors:
        facts = tensor.descriptor
        size = "-" if facts["parent"] else byte_size(facts["size"])
        state = [STATE_WORDS[facts["state"]]] if facts["state"] in STATE_WORDS else []
        row = [tensor.name, facts["dtype"], shape_text(tensor.shape), tensor.layout or "-", size]
        rows.append([*row, str(facts["version"] or "-"), ", ".join(tensor.traits() + state)])
    show_table(rows, "<<<<>><")


def _delete_named(client: Client, names: list[str], force: bool) -> int:
    """A mistyped name stops it before anything is deleted. Sub-tensors go before their parents."""
    ids = {}
    for name in names:
        try:
            ids[name] = client[name].descriptor["id"]
        except Damaged:
            ids[name] = next(t.descriptor["id"] for t in client.tensors(name) if t.name == name)
        except NotFound:
            if not force:
                raise
    for name in sorted(ids, key=ids.__getitem__, reverse=True):
        client.delete(name, if_id=ids[name])
    return len(ids)


def _status_rows(fields: Mapping[str, Any], indent: str) -> Iterator[list[str]]:
    for key, value in fields.items():
        if isinstance(value, Mapping) and value:
            yield [indent + key, ""]
            yield from _status_rows(value, indent + "  ")
        elif isinstance(value, list):
            for at, item in enumerate(value):
                yield ["" if at else indent + key, _status_text(key, item)]
        elif value is not None and value != {}:
            yield [indent + key, _status_text(key, value)]


def _status_text(key: str, value: object) -> str:
    if isinstance(value, Mapping):
        return "  ".join(str(item) for item in value.values() if item is not None)
    return byte_size(value) if "bytes" in key and isinstance(value, int) else str(value)

"""ls, info and rm."""

from argparse import Namespace
from collections.abc import Sequence

from tensorside_client.cli import exits
from tensorside_client.cli.output import (
    byte_size,
    counted,
    note,
    shape_text,
    show,
    show_json,
    show_table,
)
from tensorside_client.client import Client
from tensorside_client.errors import Damaged, NotFound
from tensorside_client.tensor import Tensor


def ls(client: Client, arguments: Namespace) -> None:
    tensors = client.tensors(arguments.prefix)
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
        state = {None: ["damaged"], 0: ["not loaded"]}.get(facts["version"], [])
        row = [tensor.name, facts["dtype"], shape_text(tensor.shape), tensor.layout or "-", size]
        rows.append([*row, str(facts["version"] or "-"), ", ".join(tensor.traits() + state)])
    show_table(rows, "<<<<>><")


def in_order_of_registration(tensors: Sequence[Tensor]) -> list[Tensor]:
    return sorted(tensors, key=lambda tensor: tensor.descriptor["id"])


def none_under(prefix: str) -> NotFound:
    return NotFound(f"no tensor's name starts with {prefix!r}" if prefix else "there is no tensor")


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
        client.delete(name)
    return len(ids)

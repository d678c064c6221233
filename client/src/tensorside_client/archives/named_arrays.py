"""Arrays by name, on their way up and down as one .safetensors that is never stored."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from tensorside_client.archives.safetensors import KINDS, Member, members_body, read_header
from tensorside_client.arrays import Array, Values, memory_of, numpy_dtype, raw_body
from tensorside_client.conversion import as_values, is_handle
from tensorside_client.dtypes import SMALL_FLOATS
from tensorside_client.errors import BadFile, InvalidRequest, TensorsideError, UnsupportedDtype
from tensorside_client.http import Body, Download

_DTYPES = {kind: name for name, kind in KINDS.items()}


def arrays_body(named: Mapping[str, Any], void_dtype: str | None = None) -> Body:
    members = []
    for name, data in named.items():
        if not isinstance(name, str):
            raise TypeError(f"a tensor's name is a str; got {name!r:.80}")
        try:
            values = as_values(data)
            layout = data.layout if is_handle(data) else None
            members.append(member_of(name, values, void_dtype, layout))
        except TensorsideError as error:
            error.args = (f"member {name!r}: {error.cause}",)
            raise
    return members_body(members)


def npy_members(
    paths: Mapping[str, str], void_dtype: str | None
) -> tuple[list[Member], dict[str, str]]:
    """For the .npy files beside a checkpoint. Also gives those that hold no numbers."""
    members, skipped = [], {}
    for name, path in paths.items():
        try:
            values = as_values(np.lib.format.open_memmap(path, "r"))
        except UnsupportedDtype as error:
            skipped[name] = error.cause
        except ValueError as error:
            raise BadFile(f"{path} cannot be read ({error}); save it again") from None
        else:
            members.append(member_of(name, values, void_dtype))
    return members, skipped


def member_of(
    name: str, values: Values, void_dtype: str | None = None, layout: str | None = None
) -> Member:
    array = values.array
    dtype = values.small_float or _name_of(array.dtype)
    if array.dtype.kind == "V" and not values.small_float:
        if void_dtype is None or SMALL_FLOATS.get(void_dtype) != array.itemsize:
            raise InvalidRequest(
                f"it is a void array of {array.itemsize}-byte elements",
                "say which small float it holds with {dtype=}",
            )
        dtype = void_dtype
    return Member(name, dtype, array.shape, raw_body(array), layout)


def scatter_body(points: Array, values: Values) -> Body:
    return members_body([member_of("index", Values(points)), member_of("values", values)])


def received_arrays(download: Download) -> dict[str, Array]:
    """In the run's order. Each is received into its own memory."""
    header = read_header(download.read, "the archive")
    arrays = {}
    for name, entry in sorted(header.tensors.items(), key=lambda pair: pair[1]["data_offsets"]):
        arrays[name] = np.empty(entry["shape"], numpy_dtype(_DTYPES[entry["dtype"]]))
        download.read_into(memory_of(arrays[name]))
    download.check_ended()
    return {entry["name"]: arrays[entry["name"]] for entry in header.run}


@cache
def _name_of(dtype: np.dtype[Any]) -> str:
    """NumPy works the name out anew each time, which takes longer than sending a small array."""
    return dtype.name

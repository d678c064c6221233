"""The header of a .safetensors file that holds a run. `safetensors.py` describes the format."""

import json
from collections.abc import Sequence

from core.errors import InvalidRequest, UnsupportedDtype
from core.formats import run_metadata
from core.formats.safetensors import KINDS, METADATA, check_header_size
from core.limits import Limits
from core.tensor import TensorInfo

_KIND_OF = {dtype: kind for kind, dtype in KINDS.items()}


def check_storable(member: str, info: TensorInfo) -> None:
    if info.dtype not in _KIND_OF:
        raise UnsupportedDtype(
            f"{info.name} is {info.dtype}, which a .safetensors file cannot hold; "
            "read it by itself, and keep it under another prefix"
        )
    if member == METADATA:
        raise InvalidRequest(
            f"{info.name} would be named {METADATA}, which a .safetensors file keeps for itself; "
            "give another prefix"
        )


def format_header(tensors: dict[str, TensorInfo], limits: Limits) -> tuple[bytes, Sequence[str]]:
    """The header for members in this order, and the order in which their bytes must follow it.

    The widest dtypes come first, so that a program that maps the file finds each one aligned.
    """
    stored = sorted(tensors, key=lambda member: -tensors[member].dtype.itemsize)
    starts, end = {}, 0
    for member in stored:
        starts[member] = end
        end += tensors[member].nbytes
    entries = (run_metadata.format_entry(member, info) for member, info in tensors.items())
    metadata = {run_metadata.KEY: run_metadata.format_metadata(entries)}
    fields = [f'"{METADATA}":{json.dumps(metadata)}']
    for member, info in tensors.items():
        shape, start = ",".join(map(str, info.shape)), starts[member]
        fields.append(
            f'{json.dumps(member)}:{{"dtype":"{_KIND_OF[info.dtype]}","shape":[{shape}],'
            f'"data_offsets":[{start},{start + info.nbytes}]}}'
        )
    text = f"{{{','.join(fields)}}}".encode()
    text += b" " * (-len(text) % 8)
    check_header_size(len(text), limits)  # or the file could not be loaded again
    return len(text).to_bytes(8, "little") + text, stored

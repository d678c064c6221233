"""Scatter: writing rows at points, as one atomic write whose cost follows the points."""

from collections.abc import Iterable
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from core.dtypes import Allocator, Array, Dtype
from core.errors import BadFile, InvalidRequest, quoted
from core.features.scatter import Scatter, ScatterOptions
from core.formats.array_file import ArrayFile
from core.formats.json_text import QUICK_JSON_BYTES, read_json_arrays
from core.formats.lists import coordinates, from_lists
from core.formats.member import Member, Skipped, naming
from core.formats.npy import MAGIC
from core.formats.npz import SIGNATURES
from core.formats.safetensors import is_safetensors
from core.formats.stream import Stream
from core.layout import check_own_order, named
from core.loader import element_dtype
from core.operations.archives import archive_members
from core.operations.features import are_quick_to_reach, check_feature_bytes, read_points
from core.operations.writing import entry_to_write
from core.precondition import TensorRef
from core.reader import check_writable
from core.storage import Store
from core.storage.buffers.waiting import WouldWait
from core.storage.entry import Description
from core.storage.store import retry_if_overtaken
from core.tensor import TensorInfo

_MEMBERS = ("index", "values")
_START_BYTES = 16


class _Body(NamedTuple):
    """`file` is where the values came from; with none, they are JSON's nested lists."""

    points: Array
    values: Any
    file: ArrayFile | None = None


def scatter(
    store: Store,
    tensor: TensorRef,
    stream: Stream,
    options: ScatterOptions,
    *,
    layout: str | None = None,
    dtype: Dtype | None = None,
    wait: bool = True,
) -> Description:
    """The stream holds `index` and `values`: as JSON, an .npz or a .safetensors file.

    `dtype` says what void values hold.
    """
    entry_to_write(store, tensor)  # a wrong name is refused before its body is read
    with store.scratch(wait) as scratch:
        body = _read_body(store, stream, scratch.empty, wait)

        def attempt() -> Description:
            entry = entry_to_write(store, tensor)
            check_writable(entry.info, entry.read_only)
            check_own_order(entry.info, layout)
            info = named(entry.info, layout)
            values = _values(body, info, options, dtype)
            plan = Scatter(info, body.points, values, options, scratch.empty)
            if not wait and not are_quick_to_reach(store, info.span_bytes, plan.shape[0]):
                raise WouldWait
            with store.begin(wait=wait) as transaction:
                transaction.scatter(
                    entry, plan.target, plan.index, plan.rows(), tensor.precondition
                )
                return transaction.commit([entry])[0]

        return retry_if_overtaken(attempt)


def _read_body(store: Store, stream: Stream, empty: Allocator, wait: bool) -> _Body:
    start = stream.peek(_START_BYTES)
    if start.startswith(MAGIC):
        raise BadFile(
            "a scatter takes two arrays, but what came is a single .npy file; send "
            "np.savez(file, index=…, values=…), or JSON"
        )
    is_zip, is_plain = start.startswith(SIGNATURES), is_safetensors(start)
    if not wait and (is_zip or (not is_plain and (stream.size or 0) > QUICK_JSON_BYTES)):
        raise WouldWait  # even a small ZIP may unpack to gigabytes
    if is_zip or is_plain:
        with closing(archive_members(store, stream)) as members:
            return _from_members(store, members, empty)
    document = read_json_arrays(stream, store.limits, 'an .npz, or JSON with "index" and "values"')
    if not isinstance(document, dict):
        raise InvalidRequest(
            f'expected an object with "index" and "values"; got {quoted(document)}'
        )
    if document.keys() != set(_MEMBERS):
        raise _not_both(document)
    return _Body(coordinates(document["index"], "index"), document["values"])


def _from_members(store: Store, members: Iterable[Member | Skipped], empty: Allocator) -> _Body:
    arrays: dict[str, Array] = {}
    for member in members:
        if isinstance(member, Skipped):
            if member.name in _MEMBERS:
                raise BadFile(f"member {quoted(member.name)}: {member.detail}")
            continue
        if member.name not in _MEMBERS or member.name in arrays:
            raise _not_both([*arrays, member.name])
        with naming(member.name):
            if member.name == "index":
                arrays["index"] = read_points(member.file, store.limits, empty)
            else:
                file = member.file
                check_feature_bytes(file.shape, file.dtype, store.limits)
                arrays["values"] = file.read_array(empty)
    if len(arrays) < len(_MEMBERS):
        raise _not_both(arrays)
    return _Body(arrays["index"], arrays["values"], file)


def _not_both(names: Iterable[str]) -> InvalidRequest:
    return InvalidRequest(
        f'a scatter takes "index" and "values", once each; got {quoted(list(names))}'
    )


def _values(body: _Body, tensor: TensorInfo, options: ScatterOptions, dtype: Dtype | None) -> Array:
    if body.file is None:
        default = np.dtype(np.float64) if options.quantize else tensor.dtype
        return from_lists(body.values, dtype or default)
    values: Array = body.values.view(element_dtype(body.file, dtype, tensor, options.cast))
    return values

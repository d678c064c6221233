"""An array as a response, in the format that was asked for."""

import math
from contextlib import ExitStack

from app.http.download import array_response, small_array_response
from app.http.json_text import check_json_values, json_values
from app.http.responses import Response, json_response
from core.dtypes import NAMES, Allocator, Array, Dtype
from core.formats.bodies import Format
from core.limits import Limits
from core.operations.features import Result
from core.reader import Reader
from core.storage.buffers.waiting import QUICK_BYTES, WouldWait
from core.storage.entry import Stamp
from core.storage.writes.staging import Staging
from core.tensor import Shape, dense_info

_QUICK_JSON_VALUES = 20_000


def check_json_response(shape: Shape, limits: Limits, wait: bool) -> None:
    check_json_values(shape, limits, "ask for fewer, or for a .npy, with {format=npy}")
    if not wait and math.prod(shape) > _QUICK_JSON_VALUES:
        raise WouldWait


def room_for_result(scratch: Staging, format: Format, limits: Limits) -> Allocator:
    """A result that JSON cannot carry is refused before it is computed."""

    def empty(shape: Shape, dtype: Dtype) -> Array:
        if format == "json":
            check_json_response(shape, limits, scratch.wait)
        return scratch.empty(shape, dtype)

    return empty


def result_response(result: Result, name: str, format: Format, keep: ExitStack) -> Response:
    """`keep` holds the result's memory."""
    values, stamp = result
    if format == "json":
        return json_array_response(values, stamp)
    if values.nbytes <= QUICK_BYTES:
        return small_array_response(values, name, stamp, npy=format == "npy")
    reader = Reader(dense_info(values.dtype, values.shape, None, name), values)
    return array_response(reader, stamp, keep, npy=format == "npy")


def json_array_response(values: Array, stamp: Stamp) -> Response:
    described = {"dtype": NAMES[values.dtype], "shape": values.shape}
    content = {**described, "values": json_values(values), "version": stamp.version}
    return json_response(content, stamp)

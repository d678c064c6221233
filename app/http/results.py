"""An array as a response, in the format that was asked for."""

import math
from contextlib import ExitStack

from app.http.download import array_response
from app.http.json_text import check_json_values, json_values
from app.http.responses import Response, json_response
from core.dtypes import NAMES, Allocator, Array, Dtype
from core.formats.bodies import Format
from core.limits import Limits
from core.operations.features import Result
from core.reader import Reader
from core.storage.buffers.waiting import WouldWait
from core.storage.entry import Stamp
from core.storage.writes.staging import Staging
from core.tensor import Shape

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


def result_response(result: Result, format: Format, keep: ExitStack) -> Response:
    """`keep` holds the result's memory."""
    if format == "json":
        return json_array_response(result.reader, result.stamp)
    return array_response(result.reader, result.stamp, keep, npy=format == "npy")


def json_array_response(reader: Reader, stamp: Stamp) -> Response:
    described = {"dtype": NAMES[reader.dtype], "shape": reader.shape}
    values = json_values(reader.array())
    return json_response({**described, "values": values, "version": stamp.version}, stamp)

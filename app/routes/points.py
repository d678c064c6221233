"""at(n,h,w,c): reading one element, reading many, writing one."""

from contextlib import ExitStack
from functools import partial

import numpy as np
from fastapi import APIRouter

from app.http.download import array_response
from app.http.json_text import check_json_values, json_values, read_json
from app.http.query import validated
from app.http.request import TensorRequest
from app.http.responses import Response, json_response
from app.http.route import TensorRoute, changes_nothing
from app.openapi import BYTES, STAMP_HEADERS, gives, json_of, takes
from app.schemas.bodies import NewValue, Points
from app.schemas.coordinates import coordinates
from app.schemas.queries import (
    PointQuery,
    PointsQuery,
    WritePointQuery,
)
from app.schemas.responses import Element, Elements
from core.definition import define
from core.formats.npy import MAGIC, open_npy
from core.formats.stream import Stream
from core.operations import reading
from core.operations.describing import describe
from core.operations.writing import write_element
from core.points import columns_by_name, gather_rows, read_points
from core.precondition import TensorRef
from core.reader import Reader
from core.selection import Selection
from core.storage import Store
from core.values import spelled

router = APIRouter(prefix="/v1/tensors/{name}/at", tags=["Elements"], route_class=TensorRoute)

_QUICK_BODY_BYTES = 16 << 10
_POINTS = json_of(
    Points,
    by_name={"n": 0, "h": [3, 3, 15], "w": [4, 5, 15], "c": [5, 5, 7]},
    by_position={"index": [[0, 3, 4, 5], [0, 15, 15, 7]]},
)


@router.get(
    "",
    summary="Read one element",
    responses=gives("Its value.", json_of(Element), 404, headers=STAMP_HEADERS),
)
async def at(request: TensorRequest, tensor: TensorRef, query: PointQuery) -> Response:
    """Non-finite floats are `"NaN"`, `"Infinity"` and `"-Infinity"`; a complex number is
    `[real, imaginary]`."""
    work = partial(element_response, request.store, tensor, request.selection, query)
    return await request.run(work, light=True)


def element_response(
    store: Store, tensor: TensorRef, selection: Selection, query: PointQuery, wait: bool
) -> Response:
    found = reading.read_element(
        store, tensor, selection, layout=query.layout, dequantize=query.dequantize, wait=wait
    )
    return _element(found)


@router.post(
    "",
    summary="Read many elements",
    openapi_extra=takes(
        "JSON, or an integer `.npy` of shape (points, rank).",
        _POINTS | {"application/octet-stream": BYTES},
    ),
    responses=gives(
        "JSON for JSON, and a `.npy` for a `.npy`.",
        json_of(Elements) | {"application/octet-stream": BYTES},
        *(400, 404, 409, 413, 507),
        headers=STAMP_HEADERS,
    ),
)
@changes_nothing
async def at_many(request: TensorRequest, tensor: TensorRef, query: PointsQuery) -> Response:
    """All of them come from one version."""
    store = request.store

    def from_npy(stream: Stream, wait: bool) -> Response:
        with ExitStack() as keep:
            scratch = keep.enter_context(store.scratch(wait))
            file, info = open_npy(stream, store.limits), describe(store, tensor, wait).entry.info
            points = read_points(file, info, store.limits, scratch.empty)
            with store.read(tensor.name, wait, tensor.precondition) as lock:
                reader = reading.point_reader(lock.tensor.reader, query.layout, query.dequantize)
                gather_rows(reader, points, values := scratch.empty((len(points),), reader.dtype))
            found = Reader(define(values.dtype, values.shape, name=tensor.name), values)
            return array_response(found, lock.stamp, keep, npy=True)

    def from_json(stream: Stream, wait: bool) -> Response:
        lists = coordinates(read_json(stream, store.limits))
        for column in lists.values():
            check_json_values(column.shape[:1], store.limits, "send the points as a .npy")
        with store.read(tensor.name, wait, tensor.precondition) as lock:
            reader = reading.point_reader(lock.tensor.reader, query.layout, query.dequantize)
            if (rows := lists.get("index")) is None:
                values = reader.gather(columns_by_name(reader.info, lists))
            else:
                rows = rows if len(rows) else rows.reshape(0, len(reader.shape))
                gather_rows(reader, rows, values := np.empty(len(rows), reader.dtype))
        return json_response(
            {"values": json_values(values), "version": lock.status.version}, lock.stamp
        )

    def work(stream: Stream, wait: bool) -> Response:
        return (from_npy if stream.peek(len(MAGIC)) == MAGIC else from_json)(stream, wait)

    return await request.consume(work, _QUICK_BODY_BYTES)


@router.put(
    "",
    summary="Write one element",
    openapi_extra=takes(
        "The value.", json_of(NewValue, number={"value": 1.5}, NaN={"value": "NaN"})
    ),
    responses=gives("The value as it is now stored.", json_of(Element), 400, 404, 409, 413, 507),
)
async def write_at(request: TensorRequest, tensor: TensorRef, query: WritePointQuery) -> Response:
    """A value that would not survive the tensor's dtype is refused."""
    store = request.store

    def work(stream: Stream, wait: bool) -> Response:
        value = validated(NewValue, read_json(stream, store.limits), "JSON field").value
        return _element(
            write_element(store, tensor, request.selection, value, layout=query.layout, wait=wait)
        )

    return await request.consume(work, _QUICK_BODY_BYTES, light=True)


def _element(element: reading.Element) -> Response:
    value, stamp = element
    return json_response({"value": spelled(value), "version": stamp.version}, stamp)

"""at(n,h,w,c): reading one element, reading many, writing one."""

from contextlib import ExitStack
from functools import partial
from typing import Annotated

import numpy as np
import orjson
from fastapi import APIRouter, Query

from app.http.download import array_answer
from app.http.json_text import check_json_values, json_values, read_json
from app.http.query import validated
from app.http.request import Call
from app.http.responses import Answer, json_answer
from app.openapi import BYTES, VERSION_HEADER, gives, json_of, takes
from app.schemas.bodies import NewValue, Points
from app.schemas.coordinates import coordinates
from app.schemas.queries import Name, PointQuery, PointsQuery, WritePointQuery
from app.schemas.responses import Element, Elements
from core.definition import define
from core.formats.npy import MAGIC, open_npy
from core.formats.stream import Stream
from core.layout import check_own_order
from core.points import columns_by_name, gather_rows, read_points
from core.reader import Reader
from core.selection import Selection
from core.storage import Store
from core.storage.buffers.open_tensors import Lock
from core.values import Number, spelled

router = APIRouter(prefix="/v1/tensors/{name}/at", tags=["Elements"])

_QUICK_BODY_BYTES = 16 << 10
_POINTS = json_of(
    Points,
    by_name={"n": 0, "h": [3, 3, 15], "w": [4, 5, 15], "c": [5, 5, 7]},
    by_position={"index": [[0, 3, 4, 5], [0, 15, 15, 7]]},
)


@router.get(
    "", summary="Read one element", responses=gives("Its value.", json_of(Element), 404, 409)
)
async def at(call: Call, name: Name, query: Annotated[PointQuery, Query()]) -> Answer:
    """Non-finite floats are `"NaN"`, `"Infinity"` and `"-Infinity"`; a complex number is
    `[real, imaginary]`."""
    store = call.service.store
    return await call.service.soon(partial(read_element, store, name, call.selection, query))


def read_element(
    store: Store, name: str, selection: Selection, query: PointQuery, wait: bool
) -> Answer:
    lock = store.read(name, wait)
    try:
        reader = _reader(lock, query, selection.index is not None)
        value = reader.item(selection.point(reader.info))
    finally:
        lock.release()
    return _element(value, lock.status.version)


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
        headers=VERSION_HEADER,
    ),
)
async def at_many(call: Call, name: Name, query: Annotated[PointsQuery, Query()]) -> Answer:
    """All of them come from one version."""
    store = call.service.store

    def from_npy(stream: Stream, wait: bool) -> Answer:
        with ExitStack() as keep:
            scratch = keep.enter_context(store.scratch(wait))
            file, tensor = open_npy(stream, store.limits), store.describe(name, wait).entry.info
            points = read_points(file, tensor, store.limits, scratch.empty)
            with store.read(name, wait) as lock:
                reader = _reader(lock, query, by_position=True)
                gather_rows(reader, points, values := scratch.empty((len(points),), reader.dtype))
            found = Reader(define(values.dtype, values.shape, name=name), values)
            return array_answer(call.service, found, lock.status.version, True, keep, None)

    def from_json(stream: Stream, wait: bool) -> Answer:
        lists = coordinates(read_json(stream, store.limits))
        for column in lists.values():
            check_json_values(column.shape[:1], store.limits, "send the points as a .npy")
        with store.read(name, wait) as lock:
            reader = _reader(lock, query, "index" in lists)
            if (rows := lists.get("index")) is None:
                values = reader.gather(columns_by_name(reader.info, lists))
            else:
                rows = rows if len(rows) else rows.reshape(0, len(reader.shape))
                gather_rows(reader, rows, values := np.empty(len(rows), reader.dtype))
        return json_answer({"values": json_values(values), "version": lock.status.version})

    def work(stream: Stream, wait: bool) -> Answer:
        return (from_npy if stream.peek(len(MAGIC)) == MAGIC else from_json)(stream, wait)

    return await call.consume(work, _QUICK_BODY_BYTES)


@router.put(
    "",
    summary="Write one element",
    openapi_extra=takes(
        "The value.", json_of(NewValue, number={"value": 1.5}, NaN={"value": "NaN"})
    ),
    responses=gives("The value as it is now stored.", json_of(Element), 400, 404, 409, 413, 507),
)
async def write_at(call: Call, name: Name, query: Annotated[WritePointQuery, Query()]) -> Answer:
    """A value that would not survive the tensor's dtype is refused."""
    store = call.service.store

    def work(stream: Stream, wait: bool) -> Answer:
        value = validated(NewValue, read_json(stream, store.limits), "JSON field").value
        if call.selection.index is not None and query.layout is not None:
            check_own_order(store.describe(name, wait).entry.info, query.layout)
        stored, tensor = store.write_element(
            name, call.selection, value, layout=query.layout, if_version=query.if_version, wait=wait
        )
        return _element(stored, tensor.version)

    return await call.consume(work, _QUICK_BODY_BYTES)


def _reader(lock: Lock, query: PointQuery | PointsQuery, by_position: bool) -> Reader:
    reader = lock.tensor.reader
    if query.layout is not None:
        if by_position:
            check_own_order(reader.info, query.layout)
        reader = reader.named(query.layout)
    return reader.dequantized() if query.dequantize else reader


def _element(value: Number, version: int | None) -> Answer:
    return Answer(orjson.dumps({"value": spelled(value), "version": version}))

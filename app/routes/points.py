"""at(n,h,w,c): reading one element, reading many, writing one."""

from contextlib import ExitStack
from functools import partial

from fastapi import APIRouter

from app.http.json_text import check_json_values, json_values
from app.http.query import validated
from app.http.request import TensorRequest
from app.http.responses import Response, json_response
from app.http.results import result_response
from app.http.route import TensorRoute, changes_nothing
from app.openapi import BYTES, STAMP_HEADERS, gives, json_of, takes
from app.schemas.bodies import NewValue, Points
from app.schemas.coordinates import points_of
from app.schemas.queries import (
    PointQuery,
    PointsQuery,
    WritePointQuery,
)
from app.schemas.responses import Element, Elements
from core.formats.json_text import QUICK_JSON_BYTES, read_json
from core.formats.npy import MAGIC, open_npy
from core.formats.stream import Stream
from core.operations import features, reading
from core.operations.writing import write_element
from core.precondition import TensorRef
from core.selection import Selection
from core.storage import Store
from core.values import spelled

router = APIRouter(prefix="/v1/tensors/{name}/at", tags=["Elements"], route_class=TensorRoute)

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

    def work(stream: Stream, wait: bool) -> Response:
        with ExitStack() as keep:
            scratch = keep.enter_context(store.scratch(wait))
            axes = query.axes
            if is_npy := stream.peek(len(MAGIC)) == MAGIC:
                file = open_npy(stream, store.limits)
                points = features.read_points(file, store.limits, scratch.empty)
            else:
                points, axes = points_of(read_json(stream, store.limits), axes)
                check_json_values(points.shape[:1], store.limits, "send the points as a .npy")
            found = features.gather_elements(
                store,
                tensor,
                points,
                axes,
                scratch.empty,
                layout=query.layout,
                dequantize=query.dequantize,
                wait=wait,
            )
            if is_npy:
                return result_response(found, tensor.name, "npy", keep)
            values, stamp = json_values(found.values), found.stamp
            return json_response({"values": values, "version": stamp.version}, stamp)

    return await request.consume(work, QUICK_JSON_BYTES)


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

    return await request.consume(work, QUICK_JSON_BYTES, light=True)


def _element(element: reading.Element) -> Response:
    value, stamp = element
    return json_response({"value": spelled(value), "version": stamp.version}, stamp)

"""Features as vectors: gather, scatter and reduce."""

from contextlib import ExitStack
from functools import partial

from fastapi import APIRouter

from app.http.request import TensorRequest
from app.http.responses import Response
from app.http.results import result_response, room_for_result
from app.http.route import TensorRoute, changes_nothing
from app.openapi import ARRAY_HEADERS, BYTES, gives, json_of, takes
from app.routes.tensors import descriptor_response
from app.schemas.descriptor import Descriptor
from app.schemas.features import Coordinates, GatherQuery, ReduceQuery, Rows, ScatterQuery
from app.schemas.responses import Data
from core.features.gather import GatherOptions
from core.features.scatter import ScatterOptions
from core.formats.json_text import QUICK_JSON_BYTES, read_json_arrays
from core.formats.lists import coordinates
from core.formats.npy import MAGIC, open_npy
from core.formats.stream import Stream
from core.operations import features, scattering
from core.precondition import TensorRef
from core.selection import Selection
from core.storage import Store
from core.storage.buffers.waiting import WouldWait

router = APIRouter(prefix="/v1/tensors/{name}", tags=["Features"], route_class=TensorRoute)

QUICK_POINTS_BYTES = 128 << 10
_FILE = {"application/octet-stream": BYTES}


@router.post(
    "/gather",
    summary="Read rows or vectors at points",
    openapi_extra=takes(
        "The points, of shape (points, axes), or (points,) for one axis: JSON, or a `.npy`.",
        json_of(Coordinates, two_points=[[3, 4], [0, 15]]) | _FILE,
    ),
    responses=gives(
        "Shape (points, the other axes). JSON for JSON, and a `.npy` for a `.npy`.",
        _FILE | json_of(Data),
        *(400, 404, 413, 507),
        headers=ARRAY_HEADERS,
    ),
)
@changes_nothing
async def gather(request: TensorRequest, tensor: TensorRef, query: GatherQuery) -> Response:
    """The points lie on `axes`, and the other axes are taken whole, or as a selection narrows
    them. With `interpolate=linear`, try `[[3.5, 4.25]]`."""
    work = partial(gather_response, request.store, tensor, request.selection, query)
    return await request.consume(work, QUICK_POINTS_BYTES)


def gather_response(
    store: Store,
    tensor: TensorRef,
    selection: Selection,
    query: GatherQuery,
    stream: Stream,
    wait: bool,
) -> Response:
    with ExitStack() as keep:
        scratch = keep.enter_context(store.scratch(wait))
        if is_npy := stream.peek(len(MAGIC)) == MAGIC:
            file = open_npy(stream, store.limits)
            points = features.read_points(file, store.limits, scratch.empty)
        elif not wait and (stream.size or 0) > QUICK_JSON_BYTES:
            raise WouldWait
        else:
            document = read_json_arrays(stream, store.limits, "a .npy, or a JSON list of points")
            points = coordinates(document, "points", fractions=bool(query.interpolate))
        format = query.format or ("npy" if is_npy else "json")
        result = features.gather(
            store,
            tensor,
            points,
            GatherOptions(query.axes, selection, query.interpolate, query.outside),
            room_for_result(scratch, format, store.limits),
            layout=query.layout,
            dequantize=query.dequantize,
            wait=wait,
        )
        return result_response(result, tensor.name, format, keep)


@router.post(
    "/scatter",
    summary="Write rows or vectors at points",
    openapi_extra=takes(
        "`index` and `values`: JSON, or an `.npz` or `.safetensors` with those two members.",
        json_of(Rows, two_points={"index": [[0, 0], [0, 1]], "values": [[0] * 8, [1] * 8]}) | _FILE,
    ),
    responses=gives("Written.", json_of(Descriptor), 400, 404, 413, 507),
)
async def scatter(request: TensorRequest, tensor: TensorRef, query: ScatterQuery) -> Response:
    """The inverse of a gather, as one atomic write. Of equal points the last wins."""
    work = partial(scatter_response, request.store, tensor, request.selection, query)
    return await request.consume(work, request.quick_write_bytes, light=True)


def scatter_response(
    store: Store,
    tensor: TensorRef,
    selection: Selection,
    query: ScatterQuery,
    stream: Stream,
    wait: bool,
) -> Response:
    options = ScatterOptions(query.axes, selection, query.cast, query.quantize)
    written = scattering.scatter(
        store, tensor, stream, options, layout=query.layout, dtype=query.stated_dtype, wait=wait
    )
    return descriptor_response(store, written)


@router.get(
    "/reduce",
    summary="Pool over some axes",
    responses=gives(
        "The axes that remain.", _FILE | json_of(Data), 404, 413, 507, headers=ARRAY_HEADERS
    ),
)
async def reduce(request: TensorRequest, tensor: TensorRef, query: ReduceQuery) -> Response:
    """Sums and means are float64. A quantized tensor counts by its real values, and a NaN
    spreads as in NumPy."""
    store = request.store

    def work(wait: bool) -> Response:
        with ExitStack() as keep:
            scratch = keep.enter_context(store.scratch(wait))
            result = features.reduce(
                store,
                tensor,
                query.op,
                query.over,
                request.selection,
                room_for_result(scratch, query.format, store.limits),
                layout=query.layout,
                dequantize=query.dequantize,
                wait=wait,
            )
            return result_response(result, tensor.name, query.format, keep)

    return await request.run(work)

"""Loading and downloading: tensors as .npy, and buffers as raw bytes."""

from contextlib import ExitStack
from functools import partial

from fastapi import APIRouter

from app.http.download import array_response
from app.http.request import TensorRequest
from app.http.responses import Response
from app.http.results import check_json_response, json_array_response
from app.http.route import TensorRoute
from app.openapi import ARRAY_HEADERS, BYTES, STAMP_HEADERS, gives, json_of, takes
from app.routes.tensors import descriptor_response
from app.schemas.descriptor import Descriptor
from app.schemas.queries import (
    DataQuery,
    LoadQuery,
    TensorOptions,
    WriteOptions,
)
from app.schemas.responses import Data
from core.formats.stream import Stream
from core.loader import LoadOptions
from core.operations import writing
from core.operations.reading import lock_buffer, lock_part
from core.precondition import TensorRef
from core.provenance import SourceObject
from core.selection import Selection
from core.storage import Store
from core.storage.buffers.waiting import WouldWait, is_quick

router = APIRouter(prefix="/v1/tensors/{name}", route_class=TensorRoute)

_BINARY = {"application/octet-stream": BYTES}


@router.put(
    "/data",
    tags=["Load and download"],
    summary="Load a .npy file, raw bytes or JSON",
    openapi_extra=takes(
        "The file, in the `format` given: try `examples/conv1.npy`.", required=False
    ),
    responses=gives("Loaded.", json_of(Descriptor), 400, 404, 409, 413, 507)
    | {
        201: {
            "description": "Registered from the file, and loaded.",
            "content": json_of(Descriptor),
        }
    },
)
async def load(request: TensorRequest, tensor: TensorRef, query: LoadQuery) -> Response:
    """The values are those that `np.load` gives. It is all or nothing; with a selection, only
    that part is written. A name that is not registered is registered from the file's header."""
    work = partial(load_response, request.store, tensor, request.selection, query)
    if (path := query.source) is None:
        return await request.consume(work, request.quick_write_bytes, light=True)
    source = await request.source()

    def from_source() -> Response:
        with source.open(path) as (stream, origin):
            return work(stream, True, origin)

    return await request.in_thread(from_source)


def load_response(
    store: Store,
    tensor: TensorRef,
    selection: Selection,
    query: LoadQuery,
    stream: Stream,
    wait: bool,
    origin: SourceObject | None = None,
) -> Response:
    options = LoadOptions(
        selection=selection,
        layout=query.layout,
        dtype=query.stated_dtype,
        cast=query.cast,
        quantize=query.quantize,
        replace=query.replace,
        quantization=query.quantization,
    )
    written = writing.load(store, tensor, stream, query.body, options, query.ttl, wait, origin)
    return descriptor_response(store, written)


@router.get(
    "/data",
    tags=["Load and download"],
    summary="Read the tensor, or a part",
    responses=gives("In C order.", _BINARY | json_of(Data), 404, 409, 413, headers=ARRAY_HEADERS),
)
async def read(request: TensorRequest, tensor: TensorRef, query: DataQuery) -> Response:
    """Choose elements by axis name or by `index`; an axis left out is taken whole."""
    return await request.run(
        partial(read_response, request.store, tensor, request.selection, query)
    )


def read_response(
    store: Store, tensor: TensorRef, selection: Selection, query: DataQuery, wait: bool
) -> Response:
    part, lock = lock_part(
        store, tensor, selection, layout=query.layout, dequantize=query.dequantize, wait=wait
    )
    with ExitStack() as keep:
        keep.enter_context(lock)
        if query.format != "json":
            return array_response(part, lock.stamp, keep, npy=query.format == "npy", lock=lock)
        check_json_response(part.shape, store.limits, wait)
        if not wait and not is_quick(part.info):
            raise WouldWait
        return json_array_response(part.array(), lock.stamp)


@router.get(
    "/buffer",
    tags=["Raw buffers"],
    summary="Read the whole buffer",
    responses=gives("Exactly `size` bytes.", _BINARY, 404, 409, headers=STAMP_HEADERS),
)
async def read_buffer(request: TensorRequest, tensor: TensorRef, query: TensorOptions) -> Response:
    """For a sub-tensor, that is its parent's buffer."""

    def work(wait: bool) -> Response:
        raw, lock = lock_buffer(request.store, tensor, wait)
        with ExitStack() as keep:
            keep.enter_context(lock)
            return array_response(raw, lock.stamp, keep, npy=False, lock=lock)

    return await request.run(work)


@router.put(
    "/buffer",
    tags=["Raw buffers"],
    summary="Write the whole buffer",
    openapi_extra=takes("Exactly `size` bytes: try the file that the request above downloads."),
    responses=gives("Written.", json_of(Descriptor), 400, 404, 409, 507),
)
async def write_buffer(request: TensorRequest, tensor: TensorRef, query: WriteOptions) -> Response:
    """The one way to write a tensor whose elements overlap. Not for sub-tensors."""
    work = partial(writing.write_buffer, request.store, tensor)
    written = await request.consume(work, request.quick_write_bytes, light=True)
    return descriptor_response(request.store, written)

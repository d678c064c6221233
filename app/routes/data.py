"""Loading and downloading: tensors as .npy, and buffers as raw bytes."""

from contextlib import ExitStack
from functools import partial

from fastapi import APIRouter

from app.http.download import array_response
from app.http.json_text import check_json_values, json_values
from app.http.request import TensorRequest
from app.http.responses import Response, json_response
from app.http.route import TensorRoute
from app.openapi import BYTES, STAMP_HEADERS, gives, json_of, takes
from app.routes.tensors import descriptor_response
from app.schemas.descriptor import Descriptor
from app.schemas.queries import (
    DataQuery,
    LoadQuery,
    TensorOptions,
    WriteOptions,
)
from app.schemas.responses import Data
from core.dtypes import NAMES
from core.formats.npy import open_npy
from core.formats.stream import Stream
from core.loader import LoadOptions
from core.operations import writing
from core.operations.reading import lock_buffer, lock_part
from core.precondition import TensorRef
from core.reader import Reader
from core.storage.buffers.waiting import QUICK_BYTES, WouldWait, is_quick
from core.storage.entry import Description, Stamp
from core.storage.writes.loading import Load, Terms

router = APIRouter(prefix="/v1/tensors/{name}", route_class=TensorRoute)

_QUICK_JSON_VALUES = 20_000
_BINARY = {"application/octet-stream": BYTES}
_HEADERS = STAMP_HEADERS | {
    "Tensor-Dtype": {"schema": {"type": "string"}, "description": "A `.npy` has no name for some."},
    "Tensor-Shape": {"schema": {"type": "string"}, "description": "Lengths, between commas."},
}


@router.put(
    "/data",
    tags=["Load and download"],
    summary="Load a .npy file",
    openapi_extra=takes("The file: try `examples/conv1.npy`.", required=False),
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
    store, terms = request.store, Terms(tensor.precondition)
    options = LoadOptions(
        selection=request.selection,
        layout=query.layout,
        dtype=query.stated_dtype,
        cast=query.cast,
        quantize=query.quantize,
        replace=query.replace,
    )

    def work(stream: Stream, wait: bool) -> Description:
        file = open_npy(stream, store.limits)
        return store.load(Load(tensor.name, file, options, terms), query.ttl, wait)

    if (path := query.source) is None:
        written = await request.consume(work, _quick_bytes(request), light=True)
        return descriptor_response(request, written)
    source = await request.source()

    def from_source() -> Description:
        with source.open(path) as stream:
            return work(stream, True)

    return descriptor_response(request, await request.in_thread(from_source))


@router.get(
    "/data",
    tags=["Load and download"],
    summary="Read the tensor, or a part",
    responses=gives("In C order.", _BINARY | json_of(Data), 404, 409, 413, headers=_HEADERS),
)
async def read(request: TensorRequest, tensor: TensorRef, query: DataQuery) -> Response:
    """Choose elements by axis name or by `index`; an axis left out is taken whole."""
    store = request.store

    def work(wait: bool) -> Response:
        part, lock = lock_part(
            store,
            tensor,
            request.selection,
            layout=query.layout,
            dequantize=query.dequantize,
            wait=wait,
        )
        with ExitStack() as keep:
            keep.enter_context(lock)
            if query.format != "json":
                return array_response(part, lock.stamp, keep, npy=query.format == "npy", lock=lock)
            check_json_values(
                part.shape, store.limits, "select fewer, or read a .npy: {format=npy}"
            )
            if not wait and (part.info.count > _QUICK_JSON_VALUES or not is_quick(part.info)):
                raise WouldWait
            return _as_json(part, lock.stamp)

    return await request.run(work)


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
    written = await request.consume(work, _quick_bytes(request), light=True)
    return descriptor_response(request, written)


def _quick_bytes(request: TensorRequest) -> int:
    """A write to a disk waits for its syncs, however small it is."""
    return QUICK_BYTES if request.store.in_memory else -1


def _as_json(part: Reader, stamp: Stamp) -> Response:
    described = {"dtype": NAMES[part.dtype], "shape": part.shape}
    values = json_values(part.array())
    return json_response({**described, "values": values, "version": stamp.version}, stamp)

"""Loading and downloading: tensors as .npy, and buffers as raw bytes."""

from contextlib import ExitStack
from typing import Annotated

from fastapi import APIRouter, Query

from app.http.download import array_answer
from app.http.json_text import check_json_values, json_values
from app.http.request import Call
from app.http.responses import Answer, json_answer
from app.openapi import BYTES, VERSION_HEADER, gives, json_of, takes
from app.routes.describing import descriptor_answer
from app.schemas.queries import BufferQuery, DataQuery, LoadQuery, Name
from app.schemas.responses import Data, Descriptor
from core.dtypes import NAMES
from core.errors import BadFile
from core.formats.npy import MAGIC, open_npy
from core.formats.stream import Stream
from core.loader import LoadOptions
from core.reader import Reader
from core.storage.buffers.waiting import QUICK_BYTES, is_quick
from core.storage.entry import Versioned

router = APIRouter(prefix="/v1/tensors/{name}")

_QUICK_JSON_VALUES = 20_000
_BINARY = {"application/octet-stream": BYTES}
_HEADERS = VERSION_HEADER | {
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
async def load(call: Call, name: Name, query: Annotated[LoadQuery, Query()]) -> Answer:
    """The values are those that `np.load` gives. It is all or nothing; with a selection, only
    that part is written. A name that is not registered is registered from the file's header."""
    store = call.service.store
    how = query.stated_dtype, query.cast, query.quantize, query.replace, query.if_version
    options = LoadOptions(call.selection, query.layout, *how)

    def work(stream: Stream, wait: bool) -> Versioned:
        return store.load(name, open_npy(stream, store.limits), options, wait)

    if (path := query.source) is None:
        return descriptor_answer(call, await call.consume(work, _quick_bytes(call)))
    source = await call.source()

    def from_source() -> Versioned:
        with source.open(path) as stream:
            return work(stream, True)

    return descriptor_answer(call, await call.service.in_thread(from_source))


@router.get(
    "/data",
    tags=["Load and download"],
    summary="Read the tensor, or a part",
    responses=gives("In C order.", _BINARY | json_of(Data), 404, 409, 413, headers=_HEADERS),
)
async def read(call: Call, name: Name, query: Annotated[DataQuery, Query()]) -> Answer:
    """Choose elements by axis name or by `index`; an axis left out is taken whole."""
    service = call.service
    with ExitStack() as keep:
        lock = keep.enter_context(await service.read(name))
        version, tensor = lock.status.version, lock.tensor.reader
        part = (tensor.dequantized() if query.dequantize else tensor).select(
            call.selection, query.layout
        )
        if query.format != "json":
            return array_answer(service, part, version, query.format == "npy", keep, lock)
        check_json_values(
            part.shape, service.limits, "select fewer, or read them as .npy (format=npy)"
        )
        if part.info.count <= _QUICK_JSON_VALUES and is_quick(part.info):
            return _as_json(part, version)
        return await service.in_thread(_as_json, part, version)


@router.get(
    "/buffer",
    tags=["Raw buffers"],
    summary="Read the whole buffer",
    responses=gives("Exactly `size` bytes.", _BINARY, 404, 409, headers=VERSION_HEADER),
)
async def read_buffer(call: Call, name: Name) -> Answer:
    """For a sub-tensor, that is its parent's buffer."""
    with ExitStack() as keep:
        lock = keep.enter_context(await call.service.read(name))
        raw = lock.tensor.reader.over(lock.tensor.entry.info.whole_buffer())
        return array_answer(call.service, raw, lock.status.version, False, keep, lock)


@router.put(
    "/buffer",
    tags=["Raw buffers"],
    summary="Write the whole buffer",
    openapi_extra=takes("Exactly `size` bytes: try the file that the request above downloads."),
    responses=gives("Written.", json_of(Descriptor), 400, 404, 409, 507),
)
async def write_buffer(call: Call, name: Name, query: Annotated[BufferQuery, Query()]) -> Answer:
    """The one way to write a tensor whose elements overlap. Not for sub-tensors."""

    def work(stream: Stream, wait: bool) -> Versioned:
        looks_like_npy = stream.peek(len(MAGIC)) == MAGIC
        try:
            return call.service.store.write_buffer(name, stream, query.if_version, wait)
        except BadFile as error:
            if looks_like_npy:
                raise BadFile(
                    error.cause, "it looks like a .npy file: send that to {load}"
                ) from None
            raise

    return descriptor_answer(call, await call.consume(work, _quick_bytes(call)))


def _quick_bytes(call: Call) -> int:
    """A write to a disk waits for its syncs, however small it is."""
    return QUICK_BYTES if call.service.store.in_memory else -1


def _as_json(part: Reader, version: int) -> Answer:
    described = {"dtype": NAMES[part.dtype], "shape": part.shape}
    return json_answer({**described, "values": json_values(part.array()), "version": version})

"""Registering, describing, listing and deleting."""

from collections.abc import Iterator
from functools import partial

from fastapi import APIRouter

from app.http.query import validated
from app.http.request import TensorRequest
from app.http.responses import Response, dumps, json_response
from app.http.route import TensorRoute
from app.http.streamed_json import json_list, streamed_json
from app.openapi import errors, gives, json_of, takes
from app.schemas.bodies import Registration
from app.schemas.descriptor import Descriptor, descriptor
from app.schemas.queries import (
    ListQuery,
    PrefixQuery,
    RegisterQuery,
    Waiting,
    WriteOptions,
)
from app.schemas.responses import Deleted, Page
from core.definition import define, resolve_padding
from core.dtypes import parse_dtype
from core.errors import InvalidRequest
from core.formats.json_text import read_json
from core.formats.npy import MAGIC
from core.formats.stream import Stream
from core.layout import parse_layout
from core.operations import describing
from core.precondition import TensorRef
from core.quantization import Quantization
from core.selection import Selection
from core.storage import Store
from core.storage.entry import Description, Stamp
from core.values import element

router = APIRouter(prefix="/v1/tensors", route_class=TensorRoute)

_PAGE = 1000
_DENSE = {"dtype": "float32", "shape": [1, 16, 16, 8], "layout": "NHWC"}
_EXAMPLES = json_of(
    Registration,
    dense=_DENSE,
    padded=_DENSE | {"padding": [[0, 0], [1, 1], [1, 1], [0, 0]]},
    channels_first=_DENSE | {"shape": [1, 8, 16, 16], "layout": "NCHW"},
    quantized=_DENSE | {"dtype": "uint8", "quantization": {"scale": 0.01, "zero_point": 128}},
    explicit_strides=_DENSE | {"strides": [0, 64, 4, 1024]},
    box_in_conv1={"parent": "conv1", "origin": [0, 4, 4, 0], "shape": [1, 8, 8, 8]},
)


@router.put(
    "/{name}",
    tags=["Register"],
    summary="Register a tensor",
    openapi_extra=takes("Each example but the first needs a name of its own.", _EXAMPLES),
    responses=gives(
        "It was registered already, and is untouched.", json_of(Descriptor), 400, 404, 409, 413, 507
    )
    | {201: {"description": "Registered.", "content": json_of(Descriptor)}},
)
async def register(request: TensorRequest, tensor: TensorRef, query: RegisterQuery) -> Response:
    """Makes a buffer for the tensor, or a box in a parent's. Reads need a first write or `fill`."""
    store = request.store

    def work(stream: Stream, _wait: bool) -> Description:
        if stream.peek(len(MAGIC)) == MAGIC:
            raise InvalidRequest(
                "expected JSON, but the body is a .npy file; add /data to the URL to load it"
            )
        asked = validated(Registration, read_json(stream, store.limits), "JSON field")
        if asked.parent is None:
            return _register_tensor(store, tensor, asked, query.ttl)
        return _register_sub_tensor(store, tensor, asked.parent, asked, query.ttl)

    return descriptor_response(request.store, await request.consume(work, light=True))


@router.get(
    "/{name}",
    tags=["Register"],
    summary="Describe a tensor",
    responses=gives("Its descriptor.", json_of(Descriptor), 404),
)
async def describe(request: TensorRequest, tensor: TensorRef, query: Waiting) -> Response:
    """`np.ndarray(shape, dtype, mmap(path), offset, strides)` is the tensor, in any process."""
    work = partial(describe_response, request.store, tensor, request.selection, query)
    return await request.run(work, light=True)


def describe_response(
    store: Store, tensor: TensorRef, _selection: Selection, _query: Waiting, wait: bool
) -> Response:
    found = describing.describe(store, tensor, wait)
    return json_response(descriptor(found, store.folder), Stamp(found.entry.id, found.version or 0))


@router.get(
    "", tags=["Register"], summary="List tensors", responses=gives("A page.", json_of(Page))
)
async def list_tensors(request: TensorRequest, query: ListQuery) -> Response:
    """By name or in the order of loading, 1,000 to a page."""
    store, limit = request.store, min(query.limit, _PAGE)

    def parts() -> Iterator[bytes]:
        page = describing.list_page(store, query.prefix, query.order, query.after, limit)
        yield b'{"tensors":'
        yield from json_list(descriptor(tensor, store.folder) for tensor in page.tensors)
        yield b',"next":%b}' % dumps(page.next)

    return await request.in_thread(lambda: streamed_json(parts()))


@router.delete(
    "/{name}",
    tags=["Delete"],
    summary="Delete a tensor",
    status_code=204,
    response_description="Deleted.",
    responses=errors(404, 409, 507),
)
async def delete(request: TensorRequest, tensor: TensorRef, query: WriteOptions) -> Response:
    """Its sub-tensors must go first."""
    await request.in_thread(partial(request.store.delete, *tensor), light=True)
    return Response(b"", status=204)


@router.delete(
    "",
    tags=["Delete"],
    summary="Delete all under a prefix",
    responses=gives("How many there were.", json_of(Deleted), 409, 507),
)
async def delete_prefix(request: TensorRequest, query: PrefixQuery) -> Response:
    """Refused if one of them has a sub-tensor outside the prefix."""
    count = await request.in_thread(partial(request.store.delete_prefix, query.prefix), light=True)
    return json_response({"deleted": count})


def descriptor_response(store: Store, written: Description) -> Response:
    status = 201 if written.created else 200
    return json_response(descriptor(written, store.folder), status=status)


def _register_tensor(
    store: Store, tensor: TensorRef, asked: Registration, ttl: float | None
) -> Description:
    if asked.dtype is None or asked.origin is not None:
        raise InvalidRequest("give dtype and shape; or, for a sub-tensor, parent, origin and shape")
    layout = asked.layout and parse_layout(asked.layout)
    info = define(
        asked.dtype,
        asked.shape,
        layout=layout if "layout" in asked.model_fields_set else "default",
        padding=asked.padding,
        strides=asked.strides,
        offset=asked.offset,
        size=asked.size,
        quantization=Quantization.of(**dict(asked.quantization)) if asked.quantization else None,
    )
    fill = None if asked.fill is None else element(asked.fill, info.dtype)
    padding = resolve_padding(asked.padding, info.shape)
    return store.register(
        tensor.name, info, padding, fill, precondition=tensor.precondition, ttl_seconds=ttl
    )


def _register_sub_tensor(
    store: Store, tensor: TensorRef, parent: str, asked: Registration, ttl: float | None
) -> Description:
    given = {field: value for field, value in asked if value is not None}
    outer = store.describe(parent).entry.info
    if asked.dtype is not None and parse_dtype(asked.dtype) == outer.dtype:
        del given["dtype"]
    if asked.layout is not None and asked.layout.upper() == outer.layout:
        del given["layout"]
    if surplus := given.keys() - {"parent", "origin", "shape"}:
        raise InvalidRequest(
            f"a sub-tensor takes all but its origin and shape from {parent}; "
            f"leave out {', '.join(sorted(surplus))}"
        )
    origin = [0] * len(asked.shape) if asked.origin is None else asked.origin
    return store.register_sub_tensor(
        tensor.name, parent, origin, asked.shape, precondition=tensor.precondition, ttl_seconds=ttl
    )

"""Registering, describing, listing and deleting."""

from typing import Annotated

from fastapi import APIRouter, Query

from app.http.json_text import read_json
from app.http.query import validated
from app.http.request import Call
from app.http.responses import Answer, json_answer
from app.openapi import errors, gives, json_of, takes
from app.routes.describing import descriptor, descriptor_answer
from app.schemas.bodies import Registration
from app.schemas.queries import ListQuery, Name, PrefixQuery
from app.schemas.responses import Deleted, Descriptor, Page
from core.definition import define, resolve_padding
from core.dtypes import parse_dtype
from core.errors import InvalidRequest
from core.formats.npy import MAGIC
from core.formats.stream import Stream
from core.layout import parse_layout
from core.quantization import Quantization
from core.storage import Store
from core.storage.entry import Versioned
from core.values import element

router = APIRouter(prefix="/v1/tensors")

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
async def register(call: Call, name: Name) -> Answer:
    """Makes a buffer for the tensor, or a box in a parent's. Reads need a first write or `fill`."""
    store = call.service.store

    def work(stream: Stream, _wait: bool) -> Versioned:
        if stream.peek(len(MAGIC)) == MAGIC:
            raise InvalidRequest(
                "expected JSON, but the body is a .npy file; add /data to the URL to load it"
            )
        asked = validated(Registration, read_json(stream, store.limits), "JSON field")
        if asked.parent is None:
            return _register_tensor(store, name, asked)
        return _register_sub_tensor(store, name, asked.parent, asked)

    return descriptor_answer(call, await call.consume(work))


@router.get(
    "/{name}",
    tags=["Register"],
    summary="Describe a tensor",
    responses=gives("Its descriptor.", json_of(Descriptor), 404),
)
async def describe(call: Call, name: Name) -> Answer:
    """`np.ndarray(shape, dtype, mmap(path), offset, strides)` is the tensor, in any process."""
    store = call.service.store
    return descriptor_answer(call, await call.service.soon(lambda wait: store.describe(name, wait)))


@router.get(
    "", tags=["Register"], summary="List tensors", responses=gives("A page.", json_of(Page))
)
async def list_tensors(call: Call, query: Annotated[ListQuery, Query()]) -> Answer:
    """By name, 1,000 to a page."""
    store = call.service.store

    def work() -> Answer:
        tensors, last = store.page(query.prefix, query.after, min(query.limit, _PAGE))
        return json_answer(
            {"tensors": [descriptor(t, store.folder) for t in tensors], "next": last}
        )

    return await call.service.in_thread(work)


@router.delete(
    "/{name}",
    tags=["Delete"],
    summary="Delete a tensor",
    status_code=204,
    response_description="Deleted.",
    responses=errors(404, 409, 507),
)
async def delete(call: Call, name: Name) -> Answer:
    """Its sub-tensors must go first."""
    await call.service.in_thread(call.service.store.delete, name)
    return Answer(b"", status=204)


@router.delete(
    "",
    tags=["Delete"],
    summary="Delete all under a prefix",
    responses=gives("How many there were.", json_of(Deleted), 409, 507),
)
async def delete_prefix(call: Call, query: Annotated[PrefixQuery, Query()]) -> Answer:
    """Refused if one of them has a sub-tensor outside the prefix."""
    count = await call.service.in_thread(call.service.store.delete_prefix, query.prefix)
    return json_answer({"deleted": count})


def _register_tensor(store: Store, name: str, asked: Registration) -> Versioned:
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
    return store.register(name, info, resolve_padding(asked.padding, info.shape), fill)


def _register_sub_tensor(store: Store, name: str, parent: str, asked: Registration) -> Versioned:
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
    return store.register_sub_tensor(name, parent, origin, asked.shape)

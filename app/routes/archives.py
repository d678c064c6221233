"""Loading many tensors at once."""

import io
from contextlib import closing
from typing import Annotated

import orjson
from fastapi import APIRouter, Query

from app.http.answers import Answer
from app.http.call import Call
from app.openapi import gives, json_of, takes
from app.routes.describing import descriptor
from app.schemas.answers import Loaded
from app.schemas.queries import ArchiveQuery
from core.archives import ArchiveResult, archive_members, load_members
from core.formats.member import Members
from core.formats.stream import Stream
from core.loader import LoadOptions
from core.storage.folder import DataFolder

router = APIRouter(tags=["Whole models"])


@router.post(
    "/v1/load",
    summary="Load an archive or a folder",
    openapi_extra=takes(
        "An `.npz` or `.safetensors` file: try `examples/model.npz`.", required=False
    ),
    responses=gives("What was loaded and passed over.", json_of(Loaded), 400, 404, 409, 413, 507),
)
async def load_archive(call: Call, query: Annotated[ArchiveQuery, Query()]) -> Answer:
    """Each member loads into `prefix` + its name, as a single load would; all of them, or none."""
    store = call.service.store
    options = LoadOptions(
        layout=query.layout, dtype=query.stated_dtype, cast=query.cast, replace=query.replace
    )

    def work(members: Members, size: int | None = None) -> Answer:
        with closing(members):
            result = load_members(store, members, query.prefix, options, size or 0)
        return Answer(_as_json(result, store.folder))

    def from_body(stream: Stream, _wait: bool) -> Answer:
        return work(archive_members(store, stream), stream.size)

    if query.source is None:
        return await call.consume(from_body)
    return await call.service.in_thread(work, (await call.source()).members(store, query.source))


def _as_json(result: ArchiveResult, folder: DataFolder) -> bytes:
    """One descriptor at a time: as dicts, 100,000 of them would take 100 MB."""
    out = io.BytesIO()
    out.write(b'{"loaded":[')
    for count, tensor in enumerate(result.loaded):
        out.write(b"," * bool(count) + orjson.dumps(descriptor(tensor, folder)))
    skipped = [{"name": _printable(name), "detail": detail} for name, detail in result.skipped]
    out.write(b'],"skipped":%b}' % orjson.dumps(skipped))
    return out.getvalue()


def _printable(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()

"""Loading many tensors at once."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Annotated

import orjson
from fastapi import APIRouter, Query

from app.http.pieces import Pieces
from app.http.request import Call
from app.http.responses import Answer
from app.openapi import gives, json_of, takes
from app.routes.describing import descriptor
from app.schemas.queries import ArchiveQuery
from app.schemas.responses import Loaded
from core.formats.member import Members, Skipped
from core.formats.stream import Stream
from core.loader import LoadOptions
from core.operations.archives import ArchiveResult, archive_members, load_members
from core.storage.folder import DataFolder

router = APIRouter(tags=["Whole models"])

_MEMBERS_A_PIECE = 1000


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
        pieces = _as_json(result, store.folder)
        if len(result.loaded) + len(result.skipped) <= _MEMBERS_A_PIECE:
            return Answer(b"".join(pieces))
        return Pieces(call.service, pieces)

    def from_body(stream: Stream, _wait: bool) -> Answer:
        return work(archive_members(store, stream), stream.size)

    if query.source is None:
        return await call.consume(from_body)
    return await call.service.in_thread(work, (await call.source()).members(store, query.source))


def _as_json(result: ArchiveResult, folder: DataFolder) -> Iterator[bytes]:
    yield b'{"loaded":['
    yield from _entries(result.loaded, lambda tensor: descriptor(tensor, folder))
    yield b'],"skipped":['
    yield from _entries(result.skipped, _skipped)
    yield b"]}"


def _entries[T](members: Sequence[T], as_json: Callable[[T], object]) -> Iterator[bytes]:
    for start in range(0, len(members), _MEMBERS_A_PIECE):
        some = members[start : start + _MEMBERS_A_PIECE]
        yield b"," * bool(start) + b",".join([orjson.dumps(as_json(member)) for member in some])


def _skipped(member: Skipped) -> dict[str, str]:
    return {"name": member.name.encode(errors="backslashreplace").decode(), "detail": member.detail}

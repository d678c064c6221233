"""Loading many tensors at once."""

from collections.abc import Iterator
from contextlib import closing

from fastapi import APIRouter

from app.http.request import TensorRequest
from app.http.responses import Response
from app.http.route import TensorRoute
from app.http.streamed_json import json_list, streamed_json
from app.openapi import gives, json_of, takes
from app.schemas.descriptor import descriptor
from app.schemas.queries import ArchiveQuery
from app.schemas.responses import Loaded
from core.formats.member import Members, Skipped
from core.formats.stream import Stream
from core.loader import LoadOptions
from core.operations.archives import ArchiveResult, archive_members, load_members
from core.storage.folder import DataFolder
from core.storage.writes.loading import Batch, Terms

router = APIRouter(tags=["Whole models"], route_class=TensorRoute)


@router.post(
    "/v1/load",
    summary="Load an archive or a folder",
    openapi_extra=takes(
        "An `.npz` or `.safetensors` file: try `examples/model.npz`.", required=False
    ),
    responses=gives(
        "What was loaded, and what was skipped.", json_of(Loaded), 400, 404, 409, 413, 507
    ),
)
async def load_archive(request: TensorRequest, query: ArchiveQuery) -> Response:
    """Each member loads into `prefix` + its name, as a single load would; all of them, or none."""
    store = request.store
    options = LoadOptions(
        layout=query.layout, dtype=query.stated_dtype, cast=query.cast, replace=query.replace
    )

    def work(members: Members, size: int | None = None) -> Response:
        batch, terms = Batch(query.ttl, expected_bytes=size or 0), Terms(request.precondition)
        with closing(members):
            result = load_members(store, members, query.prefix, options, batch, terms)
        return streamed_json(_as_json(result, store.folder))

    def from_body(stream: Stream, _wait: bool) -> Response:
        return work(archive_members(store, stream), stream.size)

    if query.source is None:
        return await request.consume(from_body)
    source, path = await request.source(), query.source
    return await request.in_thread(lambda: work(source.members(store, path)))


def _as_json(result: ArchiveResult, folder: DataFolder) -> Iterator[bytes]:
    yield b'{"loaded":'
    yield from json_list(descriptor(tensor, folder) for tensor in result.loaded)
    yield b',"skipped":'
    yield from json_list(map(_skipped, result.skipped))
    yield b"}"


def _skipped(member: Skipped) -> dict[str, str]:
    return {"name": member.name.encode(errors="backslashreplace").decode(), "detail": member.detail}

"""Loading and downloading many tensors at once."""

from collections.abc import Iterator
from contextlib import ExitStack, closing

from fastapi import APIRouter

from app.http.request import TensorRequest
from app.http.responses import Response
from app.http.route import TensorRoute
from app.http.staged_file import StagedFile
from app.http.streamed_json import json_list, streamed_json
from app.openapi import BYTES, gives, json_of, takes
from app.schemas.descriptor import descriptor
from app.schemas.queries import ArchiveQuery, SnapshotQuery
from app.schemas.responses import Loaded
from app.sources import source_members
from core.errors import printable
from core.formats.member import Members, Skipped
from core.formats.stream import Stream
from core.loader import LoadOptions
from core.operations.archives import ArchiveResult, archive_members, load_members
from core.operations.snapshot import stage_archive
from core.storage.folder import DataFolder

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
        with closing(members):
            result = load_members(
                store,
                members,
                query.prefix,
                options,
                prune=query.prune,
                precondition=request.precondition,
                ttl_seconds=query.ttl,
                expected_bytes=size or 0,
            )
        return streamed_json(_as_json(result, store.folder))

    def from_body(stream: Stream, _wait: bool) -> Response:
        return work(archive_members(store, stream), stream.size)

    if query.source is None:
        return await request.consume(from_body)
    source, path = await request.source(), query.source
    return await request.in_thread(lambda: work(source_members(source, store, path)))


@router.get(
    "/v1/archive",
    summary="Download many tensors, as of one moment",
    responses=gives(
        "A `.safetensors` file.", {"application/octet-stream": BYTES}, 404, 409, 413, 507
    ),
)
async def read_archive(request: TensorRequest, query: SnapshotQuery) -> Response:
    """A load of the file restores the tensors' order, layouts and quantization."""
    store, filename = request.store, f"{query.prefix.strip('/') or 'tensors'}.safetensors"

    def work() -> Response:
        with ExitStack() as keep:
            parts = stage_archive(store, query.prefix, keep.enter_context(store.scratch()))
            return StagedFile(parts, filename, keep.pop_all())

    return await request.in_thread(work)


def _as_json(result: ArchiveResult, folder: DataFolder) -> Iterator[bytes]:
    yield b'{"loaded":'
    yield from json_list(descriptor(tensor, folder) for tensor in result.loaded)
    yield b',"skipped":'
    yield from json_list(map(_skipped, result.skipped))
    yield b"}"


def _skipped(member: Skipped) -> dict[str, str]:
    return {"name": printable(member.name), "detail": member.detail}

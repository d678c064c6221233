"""Probes, status and metrics."""

from fastapi import APIRouter

from app import VERSION
from app.http.request import TensorRequest
from app.http.responses import Response, json_response
from app.http.route import TensorRoute
from app.openapi import gives, json_of
from app.schemas.queries import Options
from app.schemas.responses import Health, Status
from app.schemas.source import source_status
from core.errors import Busy

router = APIRouter(tags=["Operate"], route_class=TensorRoute)

_PROMETHEUS = b"text/plain; version=0.0.4; charset=utf-8"


@router.get("/healthz", summary="Is it alive?", responses=gives("It is.", json_of(Health), 503))
async def health(request: TensorRequest, query: Options) -> Response:
    """`busy` if the data folder has been removed or moved. Needs no token."""
    request.store.folder.check_in_place()
    return json_response({"status": "ok"})


@router.get("/readyz", summary="Is it ready?", responses=gives("It is.", json_of(Health), 503))
async def ready(request: TensorRequest, query: Options) -> Response:
    """`busy` until `--preload` has finished. Needs no token."""
    request.store.folder.check_in_place()
    if request.service.preload and not request.service.preload.ready:
        raise Busy("the preload has not finished; if that lasts, GET /v1/status says why")
    return json_response({"status": "ok"})


@router.get("/v1/status", summary="How it stands", responses=gives("Now.", json_of(Status)))
async def status(request: TensorRequest, query: Options) -> Response:
    """The release, the tensors by state, the space, and the source."""
    service, space = request.service, request.store.space

    def work() -> Response:
        request.store.folder.check_in_place()
        used_bytes, free_bytes = request.store.catalog.totals()[1], space.free_bytes()
        if space.capacity_bytes is not None:
            free_bytes = min(free_bytes, max(space.capacity_bytes - used_bytes, 0))
        report = Status(
            release=VERSION,
            access=request.exchange.permission,
            tensors=service.states.counts(),
            used_bytes=used_bytes,
            free_bytes=free_bytes,
            capacity_bytes=space.capacity_bytes,
            source=service.source and source_status(service.source, service.preload),
        )
        return json_response(report.model_dump())

    return await request.in_thread(work, light=True)


@router.get(
    "/metrics",
    summary="Prometheus metrics",
    responses=gives("Summed over all workers.", {"text/plain": {"schema": {"type": "string"}}}),
)
async def metrics(request: TensorRequest, query: Options) -> Response:
    """Requests, latency, bytes, space and lock waits."""
    request.service.watch.start()  # a mounted application has had no lifespan event
    text = await request.in_thread(request.service.metrics.text, light=True)
    return Response(text, [(b"content-type", _PROMETHEUS)])

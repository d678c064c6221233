"""Probes and metrics."""

from fastapi import APIRouter

from app.http.request import Call
from app.http.responses import Answer, json_answer
from app.openapi import gives, json_of
from app.schemas.responses import Health
from core.errors import Busy

router = APIRouter(tags=["Operate"])

_PROMETHEUS = b"text/plain; version=0.0.4; charset=utf-8"


@router.get("/healthz", summary="Is it alive?", responses=gives("It is.", json_of(Health)))
async def health(call: Call) -> Answer:
    """Needs no token."""
    return json_answer({"status": "ok"})


@router.get("/readyz", summary="Is it ready?", responses=gives("It is.", json_of(Health), 503))
async def ready(call: Call) -> Answer:
    """`busy` until `--preload` has finished. Needs no token."""
    if not call.service.preload.done:
        raise Busy("the preload has not finished; if that lasts, the service's log says why")
    return json_answer({"status": "ok"})


@router.get(
    "/metrics",
    summary="Prometheus metrics",
    responses=gives("Summed over all workers.", {"text/plain": {"schema": {"type": "string"}}}),
)
async def metrics(call: Call) -> Answer:
    """Requests, latency, bytes, space and lock waits."""
    text = await call.service.in_thread(call.service.metrics.text)
    return Answer(text, [(b"content-type", _PROMETHEUS)])

"""Statistics and comparison of all the tensors under a prefix."""

from collections.abc import Iterator

import orjson
from fastapi import APIRouter

from app.http.problems import explanation
from app.http.query import validated
from app.http.request import TensorRequest
from app.http.responses import Response, dumps, json_fragment
from app.http.route import TensorRoute, changes_nothing
from app.http.streamed_json import json_list, streamed_json
from app.openapi import gives, json_of, takes
from app.schemas.runs import PairMap, RunCompareQuery, RunComparison, RunStatistics, RunStatsQuery
from core.dtypes import NAMES
from core.errors import TensorError
from core.formats.json_text import read_json
from core.formats.stream import Stream
from core.operations import run_comparison, runs
from core.tensor import TensorInfo

router = APIRouter(prefix="/v1", tags=["Runs"], route_class=TensorRoute)

_MAPS = json_of(PairMap, no_map={}, a_map={"pairs": {"weight": "weight"}})


@router.get(
    "/stats",
    summary="Statistics of a run",
    responses=gives("An entry for each tensor, in order.", json_of(RunStatistics), 413),
)
async def run_stats(request: TensorRequest, query: RunStatsQuery) -> Response:
    """A tensor that cannot be read has an `error` in place of its figures."""
    first_nonfinite: str | None = None

    def entries() -> Iterator[dict[str, object]]:
        nonlocal first_nonfinite
        for found in runs.run_statistics(
            request.store,
            query.prefix,
            request.selection,
            layout=query.layout,
            dequantize=query.dequantize,
            bins=query.bins,
            top=query.top,
        ):
            entry = _definition(found.info)
            if isinstance(found, runs.Unreadable):
                yield entry | {"error": explanation(found.error)}
                continue
            if first_nonfinite is None and found.statistics["first_nonfinite"] is not None:
                first_nonfinite = found.info.name
            if found.info.quantization is not None:
                entry["dequantized"] = query.dequantize
            yield {**entry, **found.stamp._asdict(), **found.statistics}

    def parts() -> Iterator[bytes]:
        yield b'{"tensors":'
        yield from json_list(entries())
        yield b',"first_nonfinite":%b}' % dumps(first_nonfinite)

    return await request.in_thread(lambda: streamed_json(parts()))


@router.post(
    "/compare",
    summary="Compare two runs",
    openapi_extra=takes("Optional: which tensors pair.", _MAPS, required=False),
    responses=gives(
        "The verdict, and each pair's figures.", json_of(RunComparison), 400, 404, 413, 507
    ),
)
@changes_nothing
async def compare_runs(request: TensorRequest, query: RunCompareQuery) -> Response:
    """Each pair is compared as one tensor is. A pair that cannot be has an `error`, and fails."""
    store, tolerance = request.store, query.tolerance

    def parts(stream: Stream) -> Iterator[bytes]:
        body = read_json(stream, store.limits) if stream.peek(1) else {}
        found = run_comparison.compare_runs(
            store,
            query.prefix,
            query.other,
            request.selection,
            tolerance,
            _pair_entry,
            match=query.match,
            names=validated(PairMap, body, "JSON field").pairs,
            common=query.common,
            layout=query.layout,
        )
        verdict = found._asdict() | {"suspects": [one._asdict() for one in found.suspects]}
        del verdict["pairs"]
        yield dumps(verdict).removesuffix(b"}") + b',"pairs":'
        yield from json_list(found.pairs)
        yield b"}"

    return await request.consume(lambda stream, _wait: streamed_json(parts(stream)))


def _pair_entry(pair: run_comparison.Pair) -> orjson.Fragment:
    names, outcome = {"name": pair.name, "with": pair.other}, pair.outcome
    if isinstance(outcome, TensorError):
        return json_fragment({**names, "close": False, "error": explanation(outcome)})
    versions = {"version": outcome.version, "with_version": outcome.other_version}
    return json_fragment({**names, **_definition(outcome.info), **versions, **outcome.comparison})


def _definition(info: TensorInfo) -> dict[str, object]:
    dtype = NAMES[info.dtype]
    return {"name": info.name, "dtype": dtype, "shape": info.shape, "layout": info.layout}

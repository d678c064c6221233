"""Statistics, comparison and pictures."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import get_args

from fastapi import APIRouter

from app.http.request import TensorRequest
from app.http.responses import Response, json_fragment, json_response, stamp_headers
from app.http.route import TensorRoute, changes_nothing
from app.openapi import BYTES, STAMP_HEADERS, gives, json_of, takes
from app.png import Colormap, encode_png, palette
from app.schemas.queries import (
    CompareQuery,
    ImageQuery,
    Options,
    StatsQuery,
)
from app.schemas.responses import Colormaps, Comparison, Statistics
from core.errors import InvalidRequest
from core.formats.npy import open_npy
from core.formats.stream import Stream
from core.inspection import comparison
from core.inspection.pairing import describe_expected, expected_from_tensor
from core.inspection.part import Part
from core.inspection.picture import Drawing, draw
from core.inspection.scale import GAP, LEVELS, NAN, NEGINF, POSINF
from core.inspection.statistics import summarize
from core.operations.reading import lock_in_turn
from core.precondition import TensorRef
from core.reader import Reader
from core.storage.buffers.waiting import WouldWait, is_quick
from core.storage.entry import Stamp
from core.tensor import TensorInfo

router = APIRouter(prefix="/v1", tags=["Inspect"], route_class=TensorRoute)

_IMAGE_HEADERS = STAMP_HEADERS | {
    f"Image-{name}": {"schema": {"type": kind}, "description": meaning}
    for name, kind, meaning in [
        ("Min", "number", "The value at the low end of the scale."),
        ("Max", "number", "The value at its high end."),
        ("Shrink", "integer", "A pixel covers this many elements along each side."),
        ("Columns", "integer", "Of a sheet, whose channels go left to right, one pixel apart."),
    ]
}


@router.get(
    "/tensors/{name}/stats",
    summary="Statistics",
    responses=gives("The figures.", json_of(Statistics), 404, 409, 413),
)
async def stats(request: TensorRequest, tensor: TensorRef, query: StatsQuery) -> Response:
    """As NumPy gives them in float64, over the finite values; the others are counted and located.
    Of complex numbers, the magnitudes are taken."""

    def work(wait: bool) -> Response:
        with lock_in_turn(request.store, tensor, wait) as lock:
            reader = lock.tensor.reader.dequantized() if query.dequantize else lock.tensor.reader
            part = Part.of(reader, request.selection, query.layout)
            if not wait and (query.by or query.top or query.bins or not is_quick(part.reader.info)):
                raise WouldWait
            figures = summarize(
                part, request.store.limits, query.bins, query.top, query.by, json_fragment
            )
            return json_response({**figures, "version": lock.status.version}, lock.stamp)

    return await request.run(work)


@router.post(
    "/tensors/{name}/compare",
    summary="Compare with a file or another tensor",
    openapi_extra=takes("The expected values: try `examples/conv1.npy`.", required=False),
    responses=gives("How far apart they are.", json_of(Comparison), 400, 404, 409, 413, 507),
)
@changes_nothing
async def compare(request: TensorRequest, tensor: TensorRef, query: CompareQuery) -> Response:
    """By `np.isclose`'s rule, where a NaN equals only a NaN. Quantized sides are compared as real
    values. The expected side is the body, or the same selection of the tensor `with`."""
    store = request.store

    def answer(part: Part, expected: Reader, stamp: Stamp) -> Response:
        found = comparison.compare(part, expected, query.rtol, query.atol)
        return json_response({**found, "version": stamp.version}, stamp)

    def with_file(stream: Stream, _wait: bool) -> Response:
        if not stream.peek(1):
            raise InvalidRequest("the body is empty; send the expected .npy, or give with=NAME")
        file = open_npy(stream, store.limits)
        store.limits.check_tensor(file.shape, file.dtype.itemsize)

        def lined_up(reader: Reader) -> tuple[Part, TensorInfo]:
            part = Part.of(reader, request.selection, query.layout)
            comparison.check_not_empty(part)
            return part, describe_expected(part, file, query.layout, query.stated_dtype)

        with lock_in_turn(
            store, tensor
        ) as lock:  # refuse early, but hold no lock while the body comes
            lined_up(lock.tensor.reader)
        with store.scratch() as scratch:
            elements = file.read_all(scratch.empty)
            with lock_in_turn(store, tensor) as lock:
                part, expected = lined_up(lock.tensor.reader)
                return answer(part, Reader(expected, elements), lock.stamp)

    def with_tensor(other: str) -> Response:
        with _pair(request, tensor, other, query.layout) as sides:
            return answer(*sides)

    if query.other is None:
        return await request.consume(with_file)
    if await request.has_body():
        raise InvalidRequest("give either with= or a body, not both")
    return await request.in_thread(partial(with_tensor, query.other))


@router.get(
    "/tensors/{name}/image",
    summary="A picture",
    responses=gives("A PNG.", {"image/png": BYTES}, 404, 409, 413, 507, headers=_IMAGE_HEADERS),
)
async def image(request: TensorRequest, tensor: TensorRef, query: ImageQuery) -> Response:
    """Two axes give a heat map, one pixel an element; three give a sheet of channels, or colour.
    NaN is magenta, +∞ red and −∞ cyan. Shrinking keeps them, and spikes, visible."""
    store = request.store
    how = Drawing(store.limits.pixels, query.rgb, query.vmin, query.vmax, query.size, query.by)

    @contextmanager
    def single() -> Iterator[tuple[Part, None, Stamp]]:
        with lock_in_turn(store, tensor) as lock:
            reader = lock.tensor.reader.dequantized() if query.dequantize else lock.tensor.reader
            yield Part.of(reader, request.selection, query.layout), None, lock.stamp

    def work() -> Response:
        sides = (
            single() if query.other is None else _pair(request, tensor, query.other, query.layout)
        )
        with store.scratch() as scratch:
            with sides as (part, expected, stamp):
                picture = draw(part, expected, how, scratch.empty)
            png = encode_png(picture, query.colormap)
        facts = picture.low, picture.high, picture.shrink, picture.columns
        names = b"image-min", b"image-max", b"image-shrink", b"image-columns"
        headers = [(key, repr(fact).encode()) for key, fact in zip(names, facts, strict=True)]
        return Response(png, [(b"content-type", b"image/png"), *stamp_headers(stamp), *headers])

    return await request.in_thread(work)


@router.get(
    "/colormaps",
    summary="The pictures' colours",
    responses=gives("As #rrggbb.", json_of(Colormaps)),
)
async def colormaps(request: TensorRequest, query: Options) -> Response:
    """For drawing a colour bar beside a picture."""

    def work() -> Response:
        maps = {
            name: [f"#{rgb.tobytes().hex()}" for rgb in palette(name)]
            for name in get_args(Colormap.__value__)
        }
        levels = {"nan": NAN, "posinf": POSINF, "neginf": NEGINF, "gap": GAP}
        scales = {name: colours[:LEVELS] for name, colours in maps.items()}
        return json_response(
            {"scales": scales} | {key: maps["gray"][at] for key, at in levels.items()}
        )

    return await request.in_thread(work)


@contextmanager
def _pair(
    request: TensorRequest, tensor: TensorRef, other: str, layout: str | None
) -> Iterator[tuple[Part, Reader, Stamp]]:
    with request.store.read_together([tensor.name, other]) as (lock, other_lock):
        tensor.precondition.check(tensor.name, *lock.stamp)
        ours, theirs = lock.tensor.reader, other_lock.tensor.reader
        expected = expected_from_tensor(ours, theirs, request.selection, layout)
        yield Part.of(ours, request.selection, layout), expected, lock.stamp

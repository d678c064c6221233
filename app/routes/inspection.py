"""Statistics, comparison and pictures."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, get_args

from fastapi import APIRouter, Query

from app.http.request import Call
from app.http.responses import Answer, json_answer, json_fragment, version_header
from app.openapi import BYTES, VERSION_HEADER, gives, json_of, takes
from app.png import Colormap, encode_png, palette
from app.schemas.queries import CompareQuery, ImageQuery, Name, StatsQuery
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
from core.reader import Reader
from core.storage.buffers.waiting import is_quick
from core.tensor import TensorInfo

router = APIRouter(prefix="/v1", tags=["Inspect"])

_IMAGE_HEADERS = VERSION_HEADER | {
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
async def stats(call: Call, name: Name, query: Annotated[StatsQuery, Query()]) -> Answer:
    """As NumPy gives them in float64, over the finite values; the others are counted and located.
    Of complex numbers, the magnitudes are taken."""
    with await call.service.read(name) as lock:
        tensor = lock.tensor.reader.dequantized() if query.dequantize else lock.tensor.reader
        part = Part.of(tensor, call.selection, query.layout)

        def work() -> Answer:
            figures = summarize(
                part, call.service.limits, query.bins, query.top, query.by, json_fragment
            )
            return json_answer({**figures, "version": lock.status.version})

        if is_quick(part.reader.info) and not (query.by or query.top or query.bins):
            return work()
        return await call.service.in_thread(work)


@router.post(
    "/tensors/{name}/compare",
    summary="Compare with a file or another tensor",
    openapi_extra=takes("The expected values: try `examples/conv1.npy`.", required=False),
    responses=gives("How far apart they are.", json_of(Comparison), 400, 404, 409, 413, 507),
)
async def compare(call: Call, name: Name, query: Annotated[CompareQuery, Query()]) -> Answer:
    """By `np.isclose`'s rule, where a NaN equals only a NaN. Quantized sides are compared as real
    values. The expected side is the body, or the same selection of the tensor `with`."""
    store = call.service.store

    def answer(part: Part, expected: Reader, version: int) -> Answer:
        found = comparison.compare(part, expected, query.rtol, query.atol)
        return json_answer({**found, "version": version})

    def with_file(stream: Stream, _wait: bool) -> Answer:
        if not stream.peek(1):
            raise InvalidRequest("the body is empty; send the expected .npy, or give with=NAME")
        file = open_npy(stream, store.limits)
        store.limits.check_tensor(file.shape, file.dtype.itemsize)

        def lined_up(tensor: Reader) -> tuple[Part, TensorInfo]:
            part = Part.of(tensor, call.selection, query.layout)
            comparison.check_not_empty(part)
            return part, describe_expected(part, file, query.layout, query.stated_dtype)

        with store.read(name) as lock:  # refuse early, but hold no lock while the body comes
            lined_up(lock.tensor.reader)
        with store.scratch() as scratch:
            elements = file.read_all(scratch.empty)
            with store.read(name) as lock:
                part, expected = lined_up(lock.tensor.reader)
                return answer(part, Reader(expected, elements), lock.status.version)

    def with_tensor(other: str) -> Answer:
        with _pair(call, name, other, query.layout) as sides:
            return answer(*sides)

    if query.other is None:
        return await call.consume(with_file)
    if any(await call.upload.chunks(1)):
        raise InvalidRequest("give either with= or a body, not both")
    return await call.service.in_thread(with_tensor, query.other)


@router.get(
    "/tensors/{name}/image",
    summary="A picture",
    responses=gives("A PNG.", {"image/png": BYTES}, 404, 409, 413, 507, headers=_IMAGE_HEADERS),
)
async def image(call: Call, name: Name, query: Annotated[ImageQuery, Query()]) -> Answer:
    """Two axes give a heat map, one pixel an element; three give a sheet of channels, or colour.
    NaN is magenta, +∞ red and −∞ cyan. Shrinking keeps them, and spikes, visible."""
    store = call.service.store
    how = Drawing(store.limits.pixels, query.rgb, query.vmin, query.vmax, query.size, query.by)

    @contextmanager
    def single() -> Iterator[tuple[Part, None, int]]:
        with store.read(name) as lock:
            tensor = lock.tensor.reader.dequantized() if query.dequantize else lock.tensor.reader
            yield Part.of(tensor, call.selection, query.layout), None, lock.status.version

    def work() -> Answer:
        sides = single() if query.other is None else _pair(call, name, query.other, query.layout)
        with store.scratch() as scratch:
            with sides as (part, expected, version):
                picture = draw(part, expected, how, scratch.empty)
            png = encode_png(picture, query.colormap)
        facts = picture.low, picture.high, picture.shrink, picture.columns
        names = b"image-min", b"image-max", b"image-shrink", b"image-columns"
        headers = [(key, repr(fact).encode()) for key, fact in zip(names, facts, strict=True)]
        return Answer(png, [(b"content-type", b"image/png"), version_header(version), *headers])

    return await call.service.in_thread(work)


@router.get(
    "/colormaps",
    summary="The pictures' colours",
    responses=gives("As #rrggbb.", json_of(Colormaps)),
)
async def colormaps(call: Call) -> Answer:
    """For drawing a colour bar beside a picture."""

    def work() -> Answer:
        maps = {
            name: [f"#{rgb.tobytes().hex()}" for rgb in palette(name)]
            for name in get_args(Colormap.__value__)
        }
        levels = {"nan": NAN, "posinf": POSINF, "neginf": NEGINF, "gap": GAP}
        scales = {name: colours[:LEVELS] for name, colours in maps.items()}
        return json_answer(
            {"scales": scales} | {key: maps["gray"][at] for key, at in levels.items()}
        )

    return await call.service.in_thread(work)


@contextmanager
def _pair(
    call: Call, name: str, other: str, layout: str | None
) -> Iterator[tuple[Part, Reader, int]]:
    with call.service.store.read_pair(name, other) as (lock, theirs):
        ours = lock.tensor.reader
        expected = expected_from_tensor(ours, theirs, call.selection, layout)
        yield Part.of(ours, call.selection, layout), expected, lock.status.version

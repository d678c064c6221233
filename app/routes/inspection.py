"""Statistics, comparison and pictures."""

from functools import partial
from typing import get_args

from fastapi import APIRouter

from app.http.request import TensorRequest
from app.http.responses import Response, json_fragment, json_response, stamp_headers
from app.http.route import TensorRoute, changes_nothing
from app.openapi import BYTES, STAMP_HEADERS, gives, json_of, takes
from app.png import Colormap, encode_png, palette
from app.schemas.inspection import (
    Colormaps,
    CompareQuery,
    Comparison,
    ImageQuery,
    Statistics,
    StatsQuery,
)
from app.schemas.queries import Options
from core.errors import InvalidRequest
from core.formats.stream import Stream
from core.inspection.picture import Drawing
from core.inspection.scale import GAP, LEVELS, NAN, NEGINF, POSINF
from core.loader import LoadOptions
from core.operations import inspecting
from core.precondition import TensorRef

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
        found, stamp = inspecting.statistics(
            request.store,
            tensor,
            request.selection,
            layout=query.layout,
            dequantize=query.dequantize,
            bins=query.bins,
            top=query.top,
            by=query.by,
            pack=json_fragment,
            wait=wait,
        )
        return json_response({**found, "version": stamp.version}, stamp)

    return await request.run(work)


@router.post(
    "/tensors/{name}/compare",
    summary="Compare with a file or another tensor",
    openapi_extra=takes("The expected values: try `examples/conv1.npy`.", required=False),
    responses=gives("How far apart they are.", json_of(Comparison), 400, 404, 409, 413, 507),
)
@changes_nothing
async def compare(request: TensorRequest, tensor: TensorRef, query: CompareQuery) -> Response:
    """By `np.isclose`'s rule or by `min_snr`; a NaN equals only a NaN. Quantized sides are compared
    as real values. The expected side is the body, or the same selection of the tensor `with`."""
    store, tolerance = request.store, query.tolerance

    def with_file(stream: Stream, _wait: bool) -> Response:
        options = LoadOptions(
            request.selection, query.layout, query.stated_dtype, quantization=query.quantization
        )
        found, stamp = inspecting.compare_with_file(
            store, tensor, stream, query.body, options, tolerance, by=query.by, pack=json_fragment
        )
        return json_response({**found, "version": stamp.version}, stamp)

    def with_tensor(other: str) -> Response:
        found, stamp = inspecting.compare_with_tensor(
            store,
            tensor,
            other,
            request.selection,
            tolerance,
            layout=query.layout,
            by=query.by,
            pack=json_fragment,
        )
        return json_response({**found, "version": stamp.version}, stamp)

    if query.other is None:
        return await request.consume(with_file)
    if await request.has_body():
        raise InvalidRequest("give either with= or a body, not both")
    if query.quantization is not None:
        raise InvalidRequest("scale= describes a body; the tensor in with= has its own")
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
    how = Drawing(
        store.limits.pixels,
        rgb=query.rgb,
        low=query.vmin,
        high=query.vmax,
        size=query.size,
        by=query.by,
        percentile=query.percentile,
    )

    def work() -> Response:
        with store.scratch() as scratch:
            picture, stamp = inspecting.picture(
                store,
                tensor,
                request.selection,
                how,
                scratch.empty,
                other=query.other,
                layout=query.layout,
                dequantize=query.dequantize,
            )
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

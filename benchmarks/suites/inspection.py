"""Statistics, comparison and images through HTTP, beside the plain calls on a local array."""

import io
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.harness import servers
from benchmarks.harness.timing import Row, Work, race, sample
from benchmarks.harness.wire import Http, npy_pieces
from core.dtypes import Array


def run() -> Iterator[Row]:
    array = sample((8, 224, 224, 128))
    other = array + np.float32(1e-3) * sample(array.shape, seed=1)
    with servers.tensorside() as ours, servers.h5grove({"t": array}) as h5grove:
        http = ours.http
        http.call("PUT", "/v1/tensors/t/data?layout=NHWC", npy_pieces(array))
        http.call("PUT", "/v1/tensors/other/data?layout=NHWC", npy_pieces(other))

        right = agrees(numpy_statistics(array), "max", "mean", "std", tolerance=1e-3)
        h5_stats = "/stats?file=tensors.h5&path=/t"
        works = {
            "ours": Work(lambda: http.json("GET", "/v1/tensors/t/stats"), right),
            "NumPy": Work(lambda: numpy_statistics(array)),
            "h5grove": Work(lambda: h5grove.http.json("GET", h5_stats), right),
        }
        cost = race(works, turns=5)
        yield Row("statistics of 200 MB", cost["ours"], "NumPy, local", cost["NumPy"], 5)
        yield Row("statistics of 200 MB", cost["ours"], "h5grove", cost["h5grove"], 2)

        right = agrees(numpy_comparison(array, other), "max_abs_error", "cosine", "mismatches")
        works = {
            "ours": Work(lambda: http.json("POST", "/v1/tensors/t/compare?with=other"), right),
            "NumPy": Work(lambda: numpy_comparison(array, other)),
        }
        cost = race(works, turns=5)
        yield Row("comparing two of 200 MB", cost["ours"], "NumPy, local", cost["NumPy"])

        for side in 224, 2048:
            yield _image(http, sample((side, side)))


def numpy_statistics(array: Array) -> dict[str, Any]:
    """The same figures, by whole-array calls. With a NaN in it, it would take more."""
    low, high = array.argmin(), array.argmax()
    return {
        "nan": np.count_nonzero(np.isnan(array)),
        "infinite": np.count_nonzero(np.isinf(array)),
        "zeros": np.count_nonzero(array == 0),
        "min": array.flat[low],
        "max": array.flat[high],
        "mean": array.mean(dtype=np.float64),
        "std": array.std(dtype=np.float64),
    }


def numpy_comparison(actual: Array, expected: Array) -> dict[str, Any]:
    a, b = actual.astype(np.float64).ravel(), expected.astype(np.float64).ravel()
    errors = np.abs(a - b)
    with np.errstate(all="ignore"):
        return {
            "mismatches": np.count_nonzero(~np.isclose(a, b)),
            "max_abs_error": errors[errors.argmax()],
            "max_rel_error": (errors / np.abs(b)).max(),
            "cosine": a @ b / math.sqrt((a @ a) * (b @ b)),
            "snr_db": 10 * np.log10(b @ b / (errors @ errors)),
        }


def numpy_image(plane: Array) -> bytes:
    """Grey levels, with the fastest compression that Pillow has."""
    plane = plane.astype(np.float32, copy=False)
    low, high = plane.min(), plane.max()
    levels = ((plane - low) * (255 / (high - low))).astype(np.uint8)
    Image.fromarray(levels).save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def agrees(expected: dict[str, Any], *keys: str, tolerance: float = 1e-9) -> Any:
    return lambda found: all(
        math.isclose(found[key], expected[key], rel_tol=tolerance) for key in keys
    )


def _image(http: Http, plane: Array) -> Row:
    http.call("PUT", "/v1/tensors/plane/data?replace=true", npy_pieces(plane))

    def right(png: Array) -> bool:
        levels = np.asarray(Image.open(io.BytesIO(png.tobytes())))
        return bool(np.corrcoef(levels.ravel(), plane.ravel())[0, 1] > 0.999)

    ours = Work(lambda: http.call("GET", "/v1/tensors/plane/image"), right)
    cost = race({"ours": ours, "NumPy": Work(lambda: numpy_image(plane))}, turns=5)
    work = f"a heat map of {plane.shape[0]:,} × {plane.shape[1]:,}"
    return Row(work, cost["ours"], "NumPy and Pillow, local", cost["NumPy"])

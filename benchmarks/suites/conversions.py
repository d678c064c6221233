"""Loads that convert, beside a plain load followed by NumPy's own conversion."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson

from benchmarks.harness import servers
from benchmarks.harness.timing import Row, Work, race, sample
from benchmarks.harness.wire import Http, elements, npy_pieces
from core.dtypes import DTYPES, Array

_PADDING = [[0, 0], [1, 1], [1, 1], [0, 0]]


def run() -> Iterator[Row]:
    with servers.tensorside() as ours:
        for shape in (8, 224, 224, 64), (8, 1080, 960, 3), (16, 28, 28, 2048):
            nhwc = sample(shape)
            nchw = np.ascontiguousarray(nhwc.transpose(0, 3, 1, 2))
            cases: list[tuple[str, Array, str, dict[str, Any]]] = [
                ("NCHW to NHWC", nchw, "layout=NCHW", {}),
                ("Fortran order", np.asfortranarray(nhwc), "", {}),
                ("padded", nhwc, "", {"padding": _PADDING}),
            ]
            if shape[3] == 64:
                cases += [
                    ("auto padding", nhwc, "", {"padding": "auto"}),
                    ("big-endian", nhwc.astype(">f4"), "", {}),
                    ("float64 to float32", nhwc.astype("f8"), "cast=true", {}),
                    ("float32 to float16", nhwc, "cast=true", {"dtype": "float16"}),
                    ("float32 to bfloat16", nhwc, "cast=true", {"dtype": "bfloat16"}),
                    ("uint8 to float32", sample(shape, "uint8"), "cast=true", {}),
                ]
            for work, file, query, fields in cases:
                fields = {"dtype": "float32", "shape": shape} | fields
                yield _case(ours.http, f"{work}, {shape[3]:,} channels", file, query, fields)


def _case(http: Http, work: str, file: Array, query: str, fields: dict[str, Any]) -> Row:
    dtype = DTYPES[fields["dtype"]]
    strides = http.json("PUT", "/v1/tensors/x-ours", [orjson.dumps(fields)])["strides"]
    room = np.zeros(strides[0] * file.shape[0], np.uint8)
    target = np.ndarray(fields["shape"], dtype, room, 0, strides)
    source = file.transpose(0, 2, 3, 1) if "NCHW" in query else file
    plain = file.reshape(-1, order="A").view(file.dtype.newbyteorder("<"))

    def converted(_: object) -> bool:
        found = elements(http.call("GET", "/v1/tensors/x-ours/data"), target)
        return np.array_equal(found.view("u1"), target.view("u1"))

    cost = race(
        {
            "NumPy": Work(lambda: np.copyto(target, source, "unsafe")),
            "plain": Work(lambda: http.call("PUT", "/v1/tensors/x-plain/data", npy_pieces(plain))),
            "ours": Work(
                lambda: http.call("PUT", f"/v1/tensors/x-ours/data?{query}", npy_pieces(file)),
                converted,
            ),
        },
        turns=5,
    )
    http.call("DELETE", "/v1/tensors?prefix=x-")
    return Row(work, cost["ours"], "plain load + NumPy", cost["plain"] + cost["NumPy"], 1)

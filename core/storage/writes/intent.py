"""What a write will do to buffers that exist: enough for anyone to finish it."""

import io
from typing import NamedTuple

import orjson

from core.dtypes import DTYPES, NAMES, Dtype
from core.tensor import Shape, TensorInfo


class Copy(NamedTuple):
    """Dense elements at `staged_at` in the journal go to this place in the buffer.

    With an index they go to points on its first axes. The index is staged too, as int64 of shape
    (axes, points).
    """

    staged_at: int
    staged_dtype: str  # `dtype`, or another whose staged values all survive a cast to it
    dtype: str
    shape: Shape
    strides_bytes: tuple[int, ...]
    offset_bytes: int
    index_at: int | None = None
    index_shape: Shape = ()

    @classmethod
    def of(cls, staged_at: int, staged_dtype: Dtype, to: TensorInfo) -> Copy:
        geometry = to.shape, to.strides_bytes, to.offset_bytes
        return cls(staged_at, NAMES[staged_dtype], NAMES[to.dtype], *geometry)

    def target(self, size_bytes: int) -> TensorInfo:
        geometry = tuple(self.shape), tuple(self.strides_bytes), self.offset_bytes, size_bytes
        return TensorInfo(DTYPES[self.dtype], *geometry)


class Step(NamedTuple):
    """Everything that happens to one buffer."""

    file: str
    size_bytes: int
    copies: tuple[Copy, ...]
    whole: bool  # the copies leave nothing of a torn write
    removes_sub_tensor: bool
    dropped_id: int | None  # the buffer goes when the catalog no longer has this tensor


class Intent(NamedTuple):
    steps: list[Step]
    needs_commit: bool  # the copies count only if the catalog says so; else the mark commits them

    def encode(self) -> bytearray:
        """Lines of JSON: `needs_commit`, then each step. In one piece it takes thrice the heap."""
        data = bytearray(b"true" if self.needs_commit else b"false")
        for step in self.steps:
            data += b"\n" + orjson.dumps(step, default=tuple)
        return data

    @classmethod
    def decode(cls, data: bytes) -> Intent:
        lines = map(orjson.loads, io.BytesIO(data))
        needs_commit, steps = next(lines), (Step(*line) for line in lines)
        typed = [step._replace(copies=tuple(Copy(*c) for c in step.copies)) for step in steps]
        return cls(typed, needs_commit)


NO_INTENT = Intent([], False)

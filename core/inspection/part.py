"""The part of a tensor that a question is about."""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from core.blocks import Block, block_shape, blocks, contiguous
from core.dtypes import Array, widened
from core.errors import InvalidRequest
from core.reader import Reader
from core.selection import Selection, axis_of
from core.tensor import Picks, Shape

BLOCK_ELEMENTS = 1 << 17


class Part(NamedTuple):
    """`reader` has the selected elements, in the tensor's own axis order."""

    reader: Reader
    picks: Picks

    @classmethod
    def of(cls, tensor: Reader, selection: Selection, layout: str | None = None) -> Self:
        tensor = tensor.named(layout)
        picks = selection.picks(tensor.info)
        return cls(tensor.over(tensor.info.select(picks)), picks)

    def axis(self, by: str) -> int:
        """The part's axis for a letter, or for the number of an axis of the whole tensor."""
        if not (by.isascii() and by.isdigit()):
            return axis_of(self.reader.info, by.lower())
        remaining = [str(axis) for axis, pick in enumerate(self.picks) if isinstance(pick, range)]
        if by not in remaining:
            raise InvalidRequest(f"by={by} is none of the axes that remain: {', '.join(remaining)}")
        return remaining.index(by)

    def whole_index(self, position: int) -> list[int]:
        """The index in the whole tensor of the part's element number `position`, in C order."""
        index = []
        for pick in reversed(self.picks):
            if isinstance(pick, range):
                position, within = divmod(position, len(pick))
                index.append(pick[within])
            else:
                index.append(pick)
        return index[::-1]


def runs(shape: Shape, most: int = BLOCK_ELEMENTS) -> Iterator[tuple[int, Block]]:
    """Blocks in C order, each with the position of its first element."""
    position = 0
    for block in blocks(shape, most):
        yield position, block
        position += math.prod(block_shape(block))


def numbers(reader: Reader, block: Block) -> Array:
    """A block as a flat array of real numbers. Complex numbers give their magnitude."""
    values = widened(contiguous(reader.block(block)).reshape(-1))
    if values.dtype.kind != "c":
        return values
    magnitudes: Array = np.abs(values.astype(np.complex128, copy=False))
    magnitudes[np.isnan(values)] = np.nan
    return magnitudes

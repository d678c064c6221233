"""The part of a tensor that a question is about."""

import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from core.blocks import Block, block_shape, blocks, contiguous
from core.dtypes import Array, widened
from core.errors import InvalidRequest
from core.limits import Limits, check_limit
from core.memory import reserve_memory
from core.reader import Reader
from core.selection import Selection, axis_of
from core.tensor import Picks, Shape

type Index = list[int]

BLOCK_ELEMENTS = 1 << 18

_NUMBER = re.compile("-?[0-9]{1,9}")
_BYTES_A_CHANNEL = 1500
_TRANSPOSED_BYTES = 16 << 20  # the blocks in which channels are taken apart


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
        if not _NUMBER.fullmatch(by):
            return axis_of(self.reader.info, by.lower())
        remaining = [axis for axis, pick in enumerate(self.picks) if isinstance(pick, range)]
        axis = int(by) + len(self.picks) if by.startswith("-") else int(by)
        if axis not in remaining:
            listed = ", ".join(map(str, remaining))
            raise InvalidRequest(f"by={by} is none of the axes that remain: {listed}")
        return remaining.index(axis)

    def admit_channels(self, axis: int | None, limits: Limits) -> int:
        """How many entries an answer by this axis has, if the limit and the memory allow them."""
        if axis is None:
            return 1
        count = self.reader.shape[axis]
        check_limit(count, limits.entries, "entries of by", "select fewer, or raise {max_entries}")
        reserve_memory(
            count * _BYTES_A_CHANNEL + min(4 * self.reader.info.nbytes, _TRANSPOSED_BYTES)
        )
        return count

    def locator(self, axis: int | None, channel: int) -> Callable[[int], Index]:
        """From an element's number in C order, within a channel, to its index in the tensor."""
        picks = list(self.picks)
        if axis is not None:
            at, span = [(at, pick) for at, pick in enumerate(picks) if isinstance(pick, range)][
                axis
            ]
            picks[at] = span[channel]
        return partial(_index, picks)


def _index(picks: Picks, position: int) -> Index:
    index = []
    for pick in reversed(picks):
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

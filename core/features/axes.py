"""Naming some axes of a tensor, and the selected part with those axes in front."""

import operator
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from core.blocks import Block
from core.dtypes import Array
from core.errors import InvalidRequest, quoted
from core.selection import Selection, axis_of, is_image_axis, label_of
from core.tensor import Picks, Shape, TensorInfo

type Axes = str | int | Sequence[int]  # "hw", "1,2", 0 or (1, 2)

_LETTERS = re.compile(r"[a-z](,?[a-z])*")
_NUMBERS = re.compile(r"-?[0-9]{1,9}(,-?[0-9]{1,9})*")


def find_axes(tensor: TensorInfo, axes: Axes) -> list[int | None]:
    """Their numbers. None stands for the n of a tensor that is one image."""
    found: list[int | None]
    if not isinstance(axes, str):
        numbers = axes if isinstance(axes, Iterable) else [axes]
        found = [_numbered(tensor, operator.index(axis)) for axis in numbers]
    elif _NUMBERS.fullmatch(text := axes.lower().replace(" ", "")):
        found = [_numbered(tensor, int(number)) for number in text.split(",")]
    elif _LETTERS.fullmatch(text):
        letters = text.replace(",", "")
        found = [None if is_image_axis(tensor, x) else axis_of(tensor, x) for x in letters]
    else:
        raise InvalidRequest(
            f"axes are letters, such as hw, or numbers, such as 1,2; got {quoted(axes)}"
        )
    if len(set(found)) < len(found):
        raise InvalidRequest(f"{quoted(axes)} names an axis twice; name each once")
    return found


def are_letters(axes: Axes) -> bool:
    return isinstance(axes, str) and any(map(str.isalpha, axes))


def _numbered(tensor: TensorInfo, axis: int) -> int:
    rank = len(tensor.shape)
    if not -rank <= axis < rank:
        raise InvalidRequest(f"{tensor.name} has shape {tensor.shape}, and so no axis {axis}")
    return axis % rank


@dataclass(slots=True)
class Split:
    """`part` has the `named` axes first, and then the rest of the selection in stored order.

    It has no quantization of its own: cutting a million scales to size would cost more than a read.
    """

    tensor: TensorInfo
    picks: Picks
    named: list[int | None]
    rest: list[int]
    part: TensorInfo

    @classmethod
    def of(cls, tensor: TensorInfo, named: list[int | None], selection: Selection) -> Self:
        picks = [
            range(pick, pick + 1) if axis in named and isinstance(pick, int) else pick
            for axis, pick in enumerate(selection.picks(tensor))
        ]
        kept = [axis for axis, pick in enumerate(picks) if isinstance(pick, range)]
        rest = [axis for axis in kept if axis not in named]
        part = replace(tensor, quantization=None) if tensor.quantization else tensor
        if not selection.is_everything:
            part = part.select(picks)
        if (order := [*named, *rest]) != kept:
            part = part.with_axes([None if axis is None else kept.index(axis) for axis in order])
        return cls(tensor, picks, named, rest, part)

    @property
    def named_shape(self) -> Shape:
        return self.part.shape[: len(self.named)]

    @property
    def rest_shape(self) -> Shape:
        return self.part.shape[len(self.named) :]

    def positions(self, axis: int | None) -> range:
        """Where along one of the tensor's axes the part lies."""
        pick = 0 if axis is None else self.picks[axis]
        return pick if isinstance(pick, range) else range(pick, pick + 1)

    def check_named_are_whole(self) -> None:
        for axis in self.named:
            if axis is not None and self.picks[axis] != range(self.tensor.shape[axis]):
                raise InvalidRequest(
                    f"the points give {label_of(self.tensor, axis)}, so the selection cannot "
                    "narrow it too; select on the other axes only"
                )

    def scale_index(self, index: Array, within: Block) -> list[Array]:
        """What `Quantization` needs to know of values of shape (points, a block of the rest)."""
        axis = self.tensor.quantization.axis if self.tensor.quantization else None
        if axis is None:
            return []
        if axis in self.named:
            along, later_axes = index[self.named.index(axis)], len(within)
        elif axis in self.rest:
            at = self.rest.index(axis)
            along, later_axes = as_array(self.positions(axis)[within[at]]), len(within) - at - 1
        else:
            along, later_axes = as_array(self.positions(axis)), 0
        return [along.reshape(-1, *[1] * later_axes)] * len(self.tensor.shape)


def as_array(positions: range) -> Array:
    return np.arange(positions.start, positions.stop, positions.step)

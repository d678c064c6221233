"""Choosing elements: by axis name (`c=5&h=10:20`) or by position (`index=0,::-1,...,-1`)."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from types import EllipsisType

from core.errors import InvalidRequest, OutOfBounds, quoted
from core.hints import term
from core.tensor import Picks, TensorInfo

type Item = int | slice

_INTEGER = r"\s*+([-+]?[0-9]{1,100})?\s*+"
_ITEM = re.compile(rf"{_INTEGER}(?:(:){_INTEGER}(?::{_INTEGER})?)?")
_WHOLE = slice(None)


@dataclass(slots=True)
class Selection:
    """Items by lower-case axis letter, or an index in the tensor's own order; not both."""

    named: Mapping[str, Item] = field(default_factory=dict)
    index: tuple[Item | EllipsisType, ...] | None = None

    @property
    def is_everything(self) -> bool:
        return not self.named and self.index is None

    @property
    def letters(self) -> set[str]:
        """Of the axes that are chosen by name, as a layout spells them."""
        return set(map(str.upper, self.named))

    def picks(self, info: TensorInfo) -> Picks:
        """NumPy's basic indexing: an axis left out is taken whole, and -1 is the last."""
        picks: list[int | range] = []
        for axis, item in enumerate(self._items(info)):
            length = info.shape[axis]
            if isinstance(item, slice):
                picks.append(range(length)[item])
            elif -length <= item < length:
                picks.append(item % length)
            else:
                raise outside(info, axis, item)
        return picks

    def point(self, info: TensorInfo) -> tuple[int, ...]:
        """One element's index. Every axis is needed, except that n defaults to 0."""
        items = self._items(info)
        if self.index is None and info.layout and "n" not in self.named and "N" in info.layout:
            items[info.layout.index("N")] = 0
        point = []
        for axis, item in enumerate(items):
            if isinstance(item, slice):
                raise not_a_point(info, axis)
            if not 0 <= item < info.shape[axis]:
                raise outside(info, axis, item)
            point.append(item)
        return tuple(point)

    def by_name(self, info: TensorInfo) -> Selection:
        """The same choice by axis name, so that it can apply to a tensor in another order."""
        if self.index is None or not info.layout:
            return self
        items = zip(info.layout.lower(), self._items(info), strict=True)
        return Selection({letter: item for letter, item in items if item != _WHOLE})

    def _items(self, info: TensorInfo) -> list[Item]:
        if self.index is None:
            items: list[Item] = [_WHOLE] * len(info.shape)
            axes = _axes_by_letter(info.layout)
            for letter, item in self.named.items():
                if letter in axes:
                    items[axes[letter]] = item
                elif is_image_axis(info, letter):
                    check_only_image(info, item)
                else:
                    items[axis_of(info, letter)] = item
            return items
        if self.named:
            raise InvalidRequest("choose elements by index= or by axis names, not by both")
        given = [item for item in self.index if item is not ...]
        if len(given) > len(info.shape) or len(self.index) > len(given) + 1:
            raise InvalidRequest(
                f"index has {len(self.index)} entries, but {info.name} has shape {info.shape}; "
                "give at most one for each axis, and at most one '...'"
            )
        gap = self.index.index(...) if ... in self.index else len(given)
        return [*given[:gap], *[_WHOLE] * (len(info.shape) - len(given)), *given[gap:]]


@lru_cache(maxsize=256)
def _axes_by_letter(layout: str | None) -> dict[str, int]:
    return {letter: axis for axis, letter in enumerate((layout or "").lower())}


def parse_index(text: str) -> tuple[Item | EllipsisType, ...]:
    if text[:1] + text[-1:] in ("[]", "()"):  # as pasted from an answer, or from Python
        text = text[1:-1]
    parts = text.removesuffix(",").split(",") if text else []
    return tuple(... if part.strip() == "..." else parse_item("index", part) for part in parts)


def parse_item(parameter: str, text: str) -> Item:
    if match := _ITEM.fullmatch(text):
        start, colon, stop, step = match.groups()
        if start and not colon:
            return int(start)
        if colon and not (step and int(step) == 0):
            return slice(*[int(part) if part else None for part in (start, stop, step)])
    raise InvalidRequest(
        f"{parameter} takes an integer, or start:stop:step with a step other than 0; "
        f"got {quoted(text)}"
    )


def axis_of(info: TensorInfo, letter: str) -> int:
    if info.layout is None:
        usual = "{layout=NHWC} or {layout=NCHW}" if len(info.shape) in (3, 4) else "{layout=}"
        raise InvalidRequest(
            f"{info.name} has no layout, so {quoted(letter)} names none of its axes {info.shape}",
            f"name them with {usual}, or choose by position with {{index=}}",
        )
    axis = info.layout.find(letter.upper()) if len(letter) == 1 else -1
    if axis < 0:
        raise InvalidRequest(
            f"{info.name} has no axis {quoted(letter)} here; "
            f"its axes are {', '.join(info.layout.lower()) or 'all picked'}"
        )
    return axis


def is_image_axis(info: TensorInfo, letter: str) -> bool:
    """A tensor without an N axis is one image, which n=0 names."""
    return letter == "n" and bool(info.layout) and "N" not in (info.layout or "")


def check_only_image(info: TensorInfo, item: Item) -> None:
    if item not in (0, _WHOLE):
        raise only_one_image(info)


def only_one_image(info: TensorInfo) -> OutOfBounds:
    return OutOfBounds(f"{info.name} is one {info.layout} image, so n can only be 0")


def outside(info: TensorInfo, axis: int, position: float) -> OutOfBounds:
    label, length = label_of(info, axis), info.shape[axis]
    runs = f"runs from 0 to {length - 1}" if length else "has length 0"
    return OutOfBounds(f"{label}={quoted(position)} is outside {info.name}, whose {label} {runs}")


def not_a_point(info: TensorInfo, axis: int) -> InvalidRequest:
    ways = [term("index", ",".join("0" * len(info.shape)))]
    if info.layout:
        ways.insert(0, "each of " + ", ".join(info.layout.lower()))
    return InvalidRequest(
        f"at needs one integer for every axis of {info.name} {info.shape}, and has none for "
        f"{label_of(info, axis)}",
        f"give {', or '.join(ways)}; for a slice, use {{read}}",
    )


def label_of(info: TensorInfo, axis: int) -> str:
    return info.layout[axis].lower() if info.layout else f"index[{axis}]"

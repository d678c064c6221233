"""Named axes: putting a tensor's axes in another order, and fitting a file's axes to them."""

import itertools
from dataclasses import replace

from core.errors import InvalidRequest, LayoutMissing, Misfit, RankMismatch, ShapeMismatch, quoted
from core.hints import term
from core.tensor import Shape, TensorInfo, without_leading_ones

_USUAL_LAYOUTS = ("NCHW", "NHWC", "CHW", "HWC", "NCDHW", "NDHWC", "OIHW", "OHWI", "HWIO")
_MOST_AXES_TO_PERMUTE = 5


def parse_layout(text: str) -> str:
    layout = text.upper()
    if not (text.isascii() and text.isalpha() and len(set(layout)) == len(layout)):
        raise InvalidRequest(
            f"a layout has one distinct letter for each axis, such as NHWC; got {quoted(text)}"
        )
    return layout


def named(info: TensorInfo, layout: str | None) -> TensorInfo:
    """A tensor that has no layout takes `layout` as the names of its axes."""
    if layout is None or info.layout is not None:
        return info
    rank = len(info.shape)
    if len(layout) == rank + 1 and layout[0] == "N":
        layout = layout[1:]
    elif len(layout) == rank - 1 and info.shape[0] == 1 and "N" not in layout:
        layout = "N" + layout
    elif len(layout) != rank:
        raise RankMismatch(
            f"layout={layout} names {len(layout)} axes, but {info.name} has shape {info.shape}",
            "give one letter for each axis, or use {index=}",
        )
    return replace(info, layout=layout)


def check_own_order(info: TensorInfo, layout: str | None) -> None:
    """Whoever states another layout would get other elements than they expect."""
    if layout is not None and info.layout not in (None, layout):
        raise InvalidRequest(
            f"{info.name} has the layout {info.layout}, not {layout}",
            "leave {layout=} out: axis names work in any stored order, and positions in its own",
        )


def arranged(info: TensorInfo, layout: str) -> TensorInfo:
    """The axes in `layout`'s order. An axis that only one side names has length 1."""
    own = info.layout or ""
    for letter, length in zip(own, info.shape, strict=True):
        if length != 1 and letter not in layout:
            raise ShapeMismatch(
                f"layout={layout} leaves out the axis {letter} of {info.name}, whose length is "
                f"{length}; name it too, or pick one with {letter.lower()}=0"
            )
    return info.with_axes([own.index(x) if x in own else None for x in layout], layout)


def rearranged(part: TensorInfo, layout: str, gone: set[str]) -> TensorInfo:
    """As `arranged`, but those of the letters `gone` that the part lacks stay out."""
    own = part.layout or ""
    return arranged(part, "".join(x for x in layout if x in own or x not in gone))


def shape_for_layout(shape: Shape, layout: str) -> Shape:
    """`shape` with as many axes as `layout`, by adding or dropping leading 1s."""
    kept = without_leading_ones(shape)
    if len(kept) > len(layout):
        raise RankMismatch(
            f"layout={layout} names {len(layout)} axes, but the file's shape is {shape}; "
            "give one letter for each of its axes"
        )
    return (1,) * (len(layout) - len(kept)) + kept


def fitted(target: TensorInfo, shape: Shape, layout: str | None, way_out: str = "") -> TensorInfo:
    """The target's elements, arranged as those of a file with this shape and layout.

    `way_out` is what else to offer for a file that fits in no layout.
    """
    if layout is not None and target.layout is None:
        raise LayoutMissing(
            f"{target.name} has no layout, so layout={layout} cannot be matched to its axes",
            "leave {layout=} out, or add {replace} to register it anew with that layout",
        )
    if layout is not None:
        shape_for_layout(shape, layout)
    if not _fits(target, shape, layout):
        raise _misfit(target, shape, layout, way_out)
    if layout is not None and layout != target.layout:
        target = arranged(target, layout)
    if target.shape == shape:
        return target
    surplus = len(target.shape) - len(shape)
    return target.with_axes([*[None] * -surplus, *range(max(surplus, 0), len(target.shape))])


def _fits(target: TensorInfo, shape: Shape, layout: str | None) -> bool:
    wanted = target.shape
    if layout is not None and layout != target.layout:
        lengths = dict(zip(target.layout or "", target.shape, strict=True))
        wanted = tuple(lengths.pop(letter, 1) for letter in layout)
        if any(length != 1 for length in lengths.values()):
            return False
    return without_leading_ones(wanted) == without_leading_ones(shape)


def _misfit(target: TensorInfo, shape: Shape, layout: str | None, way_out: str) -> Misfit:
    ours = f"{shape} as {layout}" if layout else f"{shape}"
    theirs = f"{target.shape} as {target.layout}" if layout else f"{target.shape}"
    way_out = _fitting_layout(target, shape) or f"send a file of that shape{way_out}"
    cause = f"the file's shape {ours} is not {target.name}'s {theirs}"
    if layout is not None:
        shape = shape_for_layout(shape, layout)
    short, target_short = without_leading_ones(shape), without_leading_ones(target.shape)
    if len(shape) != len(target.shape) and len(short) != len(target_short):
        return RankMismatch(cause, way_out)
    return ShapeMismatch(cause, way_out)


def _fitting_layout(target: TensorInfo, shape: Shape) -> str | None:
    if own := target.layout:
        orders = itertools.permutations(own) if len(own) <= _MOST_AXES_TO_PERMUTE else ()
        usual = (layout for layout in _USUAL_LAYOUTS if set(layout) == set(own))
        for layout in itertools.chain([own], usual, map("".join, orders)):
            if _fits(target, shape, layout):
                return f"it fits with {term('layout', layout)}"
    return None

"""Signs, in their samples, that a layer is one which an exporter folds into its neighbour."""

from collections.abc import Sequence

import numpy as np

from core.dtypes import Array
from core.runs.likeness import ENOUGH_ELEMENTS, Layer, resemble, sampled_places

_TERM_ERROR = 0.1  # of the smaller term's peak, which leaves room for a sum in int8
_MOST_TRIED = 2  # each takes a read, and the other term is nearly always the latest of its shape
_LINE_ERROR = 1e-3  # of the variance, which leaves room for bfloat16


def is_term_of(term: Layer, total: Layer, others: Sequence[Layer]) -> bool:
    """Whether `total` is `term` plus one of `others`, which come before it in its own run."""
    by_name = bool(term.layout and total.layout)
    with np.errstate(over="ignore", invalid="ignore"):
        part = term.sample(by_name)
        rest = total.sample(by_name) - part
        if len(rest) < ENOUGH_ELEMENTS:
            return False
        allowed = _TERM_ERROR * min(np.abs(part).max(), np.abs(rest).max())
        alike = [x for x in others if (x.shape, x.layout) == (total.shape, total.layout)]
        return any(np.abs(x.sample(by_name) - rest).max() < allowed for x in alike[-_MOST_TRIED:])


def is_rescaled_by_channel(layer: Layer, following: Layer) -> bool:
    """Whether `following` is `layer` with a factor and an offset for each position on some axis."""
    lengths = tuple(length for length in layer.shape if length != 1)
    if layer.shape != following.shape or len(lengths) < 2 or 0 in lengths:
        return False
    x, y = layer.sample(False), following.sample(False)
    on_lines = any(_lie_on_lines(x, y, channels) for channels in sampled_places(lengths))
    return on_lines and not resemble(layer, following)


def _lie_on_lines(x: Array, y: Array, channels: Array) -> bool:
    """Fits a straight line to each channel's points."""
    _, channels, counts = np.unique(channels, return_inverse=True, return_counts=True)
    spare = int(np.maximum(counts - 2, 0).sum())  # a line goes through any two points
    if spare < ENOUGH_ELEMENTS:
        return False
    with np.errstate(all="ignore"):
        x, y = (each - (np.bincount(channels, each) / counts)[channels] for each in (x, y))
        slopes = np.nan_to_num(np.bincount(channels, x * y) / np.bincount(channels, x * x))
        errors = y - slopes[channels] * x
        return bool(errors @ errors / spare < _LINE_ERROR * (y @ y) / len(y))

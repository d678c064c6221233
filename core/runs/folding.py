"""Layers that an exporter folds into their neighbours, known by signs in their samples."""

from collections.abc import Iterator, Sequence

import numpy as np

from core.cancellation import check_cancelled
from core.dtypes import Array
from core.runs.likeness import (
    DECIBEL,
    ENOUGH_ELEMENTS,
    MARGIN,
    NEARBY,
    RELATED_SCORE,
    Layer,
    Pair,
    resemble,
    sampled_places,
)

_RECOVERY = 40 * DECIBEL  # the pairs after a sum are this much better, so it did no harm
_TERM_ERROR = 0.1  # of the smaller term's peak, which leaves room for a sum in int8
_MOST_TRIED = 2  # each takes a read, and the other term is nearly always the latest of its shape
_LINE_ERROR = 1e-3  # of the variance, which leaves room for bfloat16


def folded_pairs(
    ours: Sequence[Layer], theirs: Sequence[Layer], score: Array, pairs: list[Pair]
) -> Iterator[Pair]:
    """Weak pairs with a layer that the other run has folded away, as the pairs after them prove."""
    sums = set(_sums_with_a_term(ours, theirs, score, pairs))
    yield from sums
    for before, pair, after in zip([(-1, -1), *pairs], pairs, pairs[1:], strict=False):
        check_cancelled()
        if after in sums or score.item(pair) >= min(RELATED_SCORE, score.item(after) - MARGIN):
            continue
        row, column = pair
        if not ours[row].sample(False).any():  # zeros are a common fault, and so stay paired
            continue
        rows, columns = range(before[0] + 1, after[0]), range(before[1] + 1, after[1])
        if _only_convolutions(theirs, column, columns, score[row]) or _only_convolutions(
            ours, row, rows, score[:, column]
        ):
            yield pair


def _sums_with_a_term(
    ours: Sequence[Layer], theirs: Sequence[Layer], score: Array, pairs: list[Pair]
) -> Iterator[Pair]:
    scores = [score.item(pair) for pair in pairs]
    for at, (row, column) in enumerate(pairs):
        check_cancelled()
        if max(scores[at : at + NEARBY]) >= scores[at] + _RECOVERY and (
            _is_term_of(theirs[column], ours[row], ours[max(row - NEARBY, 0) : row])
            or _is_term_of(ours[row], theirs[column], theirs[max(column - NEARBY, 0) : column])
        ):
            yield row, column


def _only_convolutions(layers: Sequence[Layer], paired: int, gap: range, scores: Array) -> bool:
    """Whether each layer in the gap between two pairs that could be the twin comes before a norm.

    The norm of the paired one is in the next pair. Repeats score less than a decibel.
    """
    others = (at for at in gap if at != paired and scores[at] >= DECIBEL)
    return _is_rescaled_by_channel(layers[paired], layers[gap.stop]) and all(
        _is_rescaled_by_channel(layers[at], layers[at + 1]) for at in others
    )


def _is_term_of(term: Layer, total: Layer, others: Sequence[Layer]) -> bool:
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


def _is_rescaled_by_channel(layer: Layer, following: Layer) -> bool:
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

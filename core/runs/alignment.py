"""Aligning two runs as a diff aligns two files: both orders are kept, and the best sum wins.

Any two layers that fit are worth more as a pair than apart, so a layer that went wrong is paired,
and then fails. Four kinds of layer have no twin in their place, and would fail a correct export
by pairing with whichever intermediate result the other run happens to have there:

- a repeat, such as the output of an identity, or a float beside its quantized form;
- a convolution that the other run has folded into the batch norm after it;
- a term that the other run keeps as a constant, and shows only in a sum: a position embedding;
- a layer whose twin comes in another order: the output and the last state of a recurrent layer.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from core.cancellation import check_cancelled
from core.dtypes import Allocator, Array
from core.runs.folding import folded_pairs
from core.runs.likeness import (
    DECIBEL,
    MARGIN,
    RELATED_SCORE,
    Layer,
    Likeness,
    Pair,
    likeness,
    resemble,
)
from core.runs.reordering import pairs_of_strangers, with_worse_crossing_pairs
from core.tensor import Shape

_SOME_SCORE = 2 * DECIBEL  # more than that of any two layers that fit
_PARTED_SCORE = 60 * DECIBEL  # two runs have parted if they fall below this,
_FALL = 40 * DECIBEL  # and by this much, from one pair to the next

_PAIR, _SKIP_ROW, _SKIP_COLUMN = range(3)


def align(ours: Sequence[Layer], theirs: Sequence[Layer], empty: Allocator) -> list[Pair]:
    """Pairs of positions, which rise on both sides. `empty` allocates large arrays."""
    score, nearness = tables = likeness(ours, theirs, empty)
    moves = empty(score.shape, np.dtype(np.uint8))
    pairs = _best_pairs(score, moves)
    if len(pairs) == len(ours) == len(theirs):  # the same model, layer for layer
        return pairs

    def realign(rows: set[int], columns: set[int]) -> tuple[list[Pair], list[Pair]]:
        """These repeats now pair only with what nothing else wants. The firm pairs have none."""
        for line in (*(score[row] for row in rows), *(score[:, column] for column in columns)):
            np.minimum(line, 1, out=line)
        found = _best_pairs(score, moves)
        return found, [pair for pair in found if pair[0] not in rows and pair[1] not in columns]

    rows, columns = _copies(ours, score), _copies(theirs, score.T)
    _, firm = realign(rows, columns)
    rows |= _near_copies(ours, tables, dict(firm))
    columns |= _near_copies(theirs, Likeness(score.T, nearness.T), {c: r for r, c in firm})
    pairs, firm = realign(rows, columns)
    sure = {*firm, *_telling_repeats(tables, pairs, set(firm), rows)}
    accidents = {*folded_pairs(ours, theirs, score, firm), *pairs_of_strangers(score, firm)}
    kept = (pair for pair in pairs if pair not in accidents)
    pairs = [pair for pair in kept if pair in sure or resemble(ours[pair[0]], theirs[pair[1]])]
    return with_worse_crossing_pairs(tables, pairs)


def _best_pairs(score: Array, moves: Array) -> list[Pair]:
    """Needleman and Wunsch's method, a row at a time. Of equal choices it takes the earliest."""
    rows, columns = score.shape
    best = np.zeros(columns + 1, np.int64)  # with the rows so far, and the first k columns
    for row in range(rows):
        check_cancelled()
        above = best[1:].copy()
        np.maximum.accumulate(np.maximum(above, best[:-1] + score[row]), out=best[1:])
        moves[row] = np.where(best[1:] == best[:-1], _SKIP_COLUMN, _PAIR)
        moves[row][best[1:] == above] = _SKIP_ROW
    pairs = []
    row, column = rows - 1, columns - 1
    while row >= 0 and column >= 0:
        move = moves.item(row, column)
        if move == _PAIR:
            pairs.append((row, column))
        if move != _SKIP_COLUMN:
            row -= 1
        if move != _SKIP_ROW:
            column -= 1
    return pairs[::-1]


def _copies(layers: Sequence[Layer], score: Array) -> set[int]:
    """Rows that the other run cannot tell from the last row of their shape."""
    found = set()
    last: dict[Shape, int] = {}
    for row, layer in enumerate(layers):
        before, last[layer.shape] = last.get(layer.shape), row
        if before is None or score[row].max(initial=0) <= _SOME_SCORE:
            continue
        if np.abs(score[row].astype(np.int32) - score[before]).max() <= 1:
            found.add(row)
    return found


def _near_copies(layers: Sequence[Layer], tables: Likeness, partners: dict[int, int]) -> set[int]:
    """Rows that suit a neighbour's partner as well as the neighbour does, and not their own."""
    score, nearness = tables
    found: set[int] = set()
    for rows in (range(len(layers)), reversed(range(len(layers)))):
        neighbour = None
        for row in rows:
            if neighbour is not None:
                taken = partners[neighbour]
                own = score.item(row, partners[row]) if row in partners else 0
                suits = score.item(row, taken) >= max(own + 2 * MARGIN, RELATED_SCORE)
                as_near = nearness.item(row, taken) >= nearness.item(neighbour, taken) - MARGIN
                rounded = layers[row].quantized and not layers[neighbour].quantized
                if suits and (as_near or rounded):
                    found.add(row)
            if row in partners and row not in found:
                neighbour = row
    return found


def _telling_repeats(
    tables: Likeness, pairs: list[Pair], firm: set[Pair], our_repeats: set[int]
) -> Iterable[Pair]:
    """Pairs with a repeat that are twins, or that come just before the runs part.

    A layer that wrongly does nothing looks like the latter. Theirs is the expected run, so its
    repeats are meant: a dropout before a wrong layer is not to blame.
    """
    between: list[Pair] = []
    before = None
    for pair in pairs:
        if pair not in firm:
            if pair[0] in our_repeats:
                between.append(pair)
            if before and tables.nearness.item(pair) >= tables.nearness.item(before) - MARGIN:
                yield pair
            continue
        if before and tables.score.item(pair) < min(
            _PARTED_SCORE, tables.score.item(before) - _FALL
        ):
            yield from between
        between, before = [], pair

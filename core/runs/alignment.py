"""Aligning two runs as a diff aligns two files: both orders are kept, and the best sum wins.

Any two layers that fit are worth more as a pair than apart, so a layer that went wrong is paired,
and then fails. The exception is a repeat: the output of an identity, or a float beside its
quantized form. Its twin is taken already, and it would otherwise pair with whichever intermediate
result the other run happens to have there, and fail a correct export.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from core.cancellation import check_cancelled
from core.dtypes import Allocator, Array
from core.runs.likeness import DECIBEL, Layer, likeness, resemble

type Pair = tuple[int, int]

_MARGIN = 6 * DECIBEL  # one likeness is clearly better than another
_NEAR = 10 * DECIBEL  # unrelated layers stay below this
_PARTED = 30 * DECIBEL  # two runs have parted if they fall below this,
_FALL = 20 * DECIBEL  # and by this much, from one pair to the next

_PAIR, _SKIP_ROW, _SKIP_COLUMN = range(3)


def align(ours: Sequence[Layer], theirs: Sequence[Layer], empty: Allocator) -> list[Pair]:
    """Pairs of positions, which rise on both sides. `empty` allocates large arrays."""
    score, nearness = likeness(ours, theirs, empty)
    moves = empty(score.shape, np.dtype(np.uint8))
    pairs = _best_pairs(score, moves)
    if len(pairs) == len(ours) == len(theirs):  # the same model, layer for layer
        return pairs
    rows = _repeats(nearness, pairs)
    columns = _repeats(nearness.T, [(column, row) for row, column in pairs])
    # A repeat now pairs only with what nothing else wants.
    for row in rows:
        np.minimum(score[row], 1, out=score[row])
    for column in columns:
        np.minimum(score[:, column], 1, out=score[:, column])
    pairs = _best_pairs(score, moves)
    firm = [(row, column) for row, column in pairs if row not in rows and column not in columns]
    parted = _where_runs_part(nearness, pairs, set(firm))
    doubtful = set(pairs).difference(firm, parted)
    return [
        (row, column)
        for row, column in pairs
        if (row, column) not in doubtful or resemble(ours[row], theirs[column])
    ]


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


def _repeats(nearness: Array, pairs: list[Pair]) -> set[int]:
    """Rows that are as near to a neighbour's partner as the neighbour is, and not to their own."""
    partners = dict(pairs)
    repeats: set[int] = set()
    for rows in (range(len(nearness)), reversed(range(len(nearness)))):
        neighbour = None
        for row in rows:
            own = nearness.item(row, partners[row]) if row in partners else 0
            if neighbour is not None:
                near = nearness.item(row, partners[neighbour])
                theirs = nearness.item(neighbour, partners[neighbour])
                if near >= max(theirs - _MARGIN, own + _MARGIN, _NEAR):
                    repeats.add(row)
            if row in partners and row not in repeats:
                neighbour = row
    return repeats


def _where_runs_part(nearness: Array, pairs: list[Pair], firm: set[Pair]) -> Iterable[Pair]:
    """Pairs with a repeat, just before the runs part: a layer that does nothing looks like that."""
    between: list[Pair] = []
    before = 0
    for pair in pairs:
        if pair not in firm:
            between.append(pair)
            continue
        after = nearness.item(pair)
        if after < min(_PARTED, before - _FALL):
            yield from between
        between, before = [], after

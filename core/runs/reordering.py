"""Layers that two runs give in different orders, so that their pairs cross and not all can stay.

An attention block returns its weights after its projection, and an export computes them before.
"""

from bisect import bisect
from collections.abc import Iterator
from operator import itemgetter

import numpy as np

from core.cancellation import check_cancelled
from core.dtypes import Array
from core.runs.likeness import DECIBEL, MARGIN, NEARBY, RELATED_SCORE, Likeness, Pair

_TWIN_SCORE = 120 * DECIBEL  # 60 dB each of nearness and of correlation


def pairs_of_strangers(score: Array, pairs: list[Pair]) -> Iterator[Pair]:
    """Unrelated pairs of which one side has a twin that nothing else took. Repeats score none."""
    free_rows, free_columns = _unpaired(score, pairs)
    for row, column in pairs:
        if score.item(row, column) < RELATED_SCORE:
            others = np.concatenate([score[row, free_columns], score[free_rows, column]])
            if others.max(initial=0) >= _TWIN_SCORE:
                yield row, column


def with_worse_crossing_pairs(tables: Likeness, pairs: list[Pair]) -> list[Pair]:
    """The best sum keeps the better of two crossing pairs, and so hides a fault in the other."""
    pairs = list(pairs)
    for row, column in list(_unpaired_relatives(tables.score, pairs)):
        by_row = bisect(pairs, row, key=itemgetter(0))
        by_column = bisect(pairs, column, key=itemgetter(1))
        crossed = slice(min(by_row, by_column), max(by_row, by_column))
        if 0 < abs(by_row - by_column) <= NEARBY:
            worst = min(tables.nearness.item(pair) for pair in pairs[crossed])
            if tables.nearness.item(row, column) < worst - MARGIN:
                pairs[crossed] = [(row, column)]
    return pairs


def _unpaired_relatives(score: Array, pairs: list[Pair]) -> Iterator[Pair]:
    """Two unpaired layers of which each is more like the other than like anything else."""
    free_rows, free_columns = _unpaired(score, pairs)
    for row in np.flatnonzero(free_rows).tolist():
        check_cancelled()
        if score[row].max(initial=0) >= RELATED_SCORE:
            column = int(score[row].argmax())
            if free_columns[column] and score[:, column].argmax() == row:
                yield row, column


def _unpaired(score: Array, pairs: list[Pair]) -> tuple[Array, Array]:
    free_rows, free_columns = (np.ones(count, bool) for count in score.shape)
    for row, column in pairs:
        free_rows[row] = free_columns[column] = False
    return free_rows, free_columns

"""`np.histogram` of the finite values, count for count, a block at a time.

Arithmetic in the values' own precision puts each into a cell, and a bin has 256 cells. Only the
values in a cell that holds an edge are in doubt, and those are compared with the edges themselves.
"""

import math
from functools import cached_property
from typing import Self

import numpy as np

from core.dtypes import Array

_CELL_BITS = 8
_CELLS = 1 << _CELL_BITS
_FEW_VALUES = 4096  # sorting so few takes less than preparing the cells


class Bins:
    """Of equal width, over values from `low` to `high`."""

    def __init__(self, count: int, low: float, high: float) -> None:
        if low == high:
            low, high = low - 0.5, high + 0.5
        scale = 4 if math.isinf(2 * (high - low)) else 1
        self.edges: Array = np.linspace(low / scale, high / scale, count + 1) * scale
        self.edges[[0, -1]] = low, high
        self._count, self._low, self._high = count, low, high

    def count(self, values: Array) -> Array:
        """`values` are finite."""
        values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
        if len(values) <= _FEW_VALUES or values.dtype not in self._precise_enough:
            return self._count_by_sorting(values)
        cells = self._cells(values)
        on_an_edge = cells.astype(np.uint8) == 0
        on_an_edge &= cells != 0  # nothing lies below the first edge, and much may lie on it
        doubtful = np.flatnonzero(on_an_edge)
        cells >>= _CELL_BITS
        cells[doubtful] = self._count
        counts = _occurrences(cells, self._count + 1)[:-1]
        return counts + self._count_by_sorting(values.take(doubtful))

    def _count_by_sorting(self, values: Array) -> Array:
        below = np.sort(values).searchsorted(self.edges)
        below[-1] = len(values)  # the last bin includes its end
        return below[1:] - below[:-1]

    def _cells(self, values: Array) -> Array:
        """It never falls as the value rises. Edge k lies in the middle of cell 256 k."""
        last = self._count * _CELLS
        cell_width = np.float64(self._high - self._low) / last
        positions: Array = values - values.dtype.type(self._low - cell_width / 2)
        positions *= values.dtype.type(1 / cell_width)
        return positions.astype(np.uint16 if last < 2**16 else np.int64)

    @cached_property
    def _precise_enough(self) -> list[type]:
        """The types in which both neighbours of each edge fall into the cell meant for it."""
        wanted = np.arange(self._count + 1) * _CELLS
        found: list[type] = []
        for real in (np.float32, np.float64):
            nearest: Array = self.edges.astype(real)
            neighbours = np.nextafter(nearest, -math.inf), np.nextafter(nearest, math.inf)
            if all(np.array_equal(self._cells(side), wanted) for side in neighbours):
                found.append(real)
        return found


def _occurrences(numbers: Array, kinds: int) -> Array:
    """np.bincount, which is the slowest step. Counting pairs gives it half as many."""
    half = len(numbers) // 2
    if 8 * kinds**2 > half:
        return np.bincount(numbers, minlength=kinds)
    pairs = numbers[:half] * kinds
    pairs += numbers[-half:]
    table = np.bincount(pairs, minlength=kinds**2).reshape(kinds, kinds)
    counts: Array = table.sum(axis=0) + table.sum(axis=1)
    counts[numbers[half]] += len(numbers) % 2
    return counts


class BinCounts:
    def __init__(self, bins: Bins, all_finite: bool) -> None:
        self.edges = bins.edges
        self.counts: Array = np.zeros(len(bins.edges) - 1, np.int64)
        self._bins, self._all_finite = bins, all_finite

    def add(self, position: int, /, *sides: Array) -> None:
        (values,) = sides
        if not self._all_finite:
            values = values.compress(np.isfinite(values))
        self.counts += self._bins.count(values)

    def merge(self, later: Self, /) -> None:
        self.counts += later.counts

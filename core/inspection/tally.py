"""Counts, extremes and moments of many rows of numbers at once, gathered a block at a time."""

from collections.abc import Callable

import numpy as np

from core.dtypes import Array

NON_FINITE = ("nan", "posinf", "neginf")
NOWHERE = np.iinfo(np.int64).max

# Below this share of the sum of squares, the variance has lost too many digits to cancellation.
_LEAST_SPREAD = 1e-3


class Tally:
    """Each attribute has one entry a row. Positions count along the row."""

    def __init__(self, rows: int, block_elements: int) -> None:
        self.finite = np.zeros(rows, np.int64)
        self.zeros = np.zeros(rows, np.int64)
        self.counts = {kind: np.zeros(rows, np.int64) for kind in NON_FINITE}
        self.firsts = {kind: np.full(rows, NOWHERE) for kind in NON_FINITE}
        self.argmin, self.argmax = np.full(rows, NOWHERE), np.full(rows, NOWHERE)
        self.min: Array = np.zeros(0)  # these two take the dtype of the first block,
        self.max: Array = np.zeros(0)  # so that 64-bit integers stay exact
        self.mean, self.squares = np.zeros(rows), np.zeros(rows)  # of distances from the mean
        self._wide = np.empty(block_elements)

    def add(self, rows: slice, position: int, values: Array) -> None:
        """`values` has shape (rows, n), and continues each of these rows at `position`."""
        if not self.min.size:
            self.min, self.max = np.zeros((2, self.finite.size), values.dtype)
        self.zeros[rows] += _count(values == 0)
        (low_at, low), (high_at, high) = _extreme(values, np.argmin), _extreme(values, np.argmax)
        count: Array | int = values.shape[1]
        excluded = None
        if not (np.isfinite(low) & np.isfinite(high)).all():  # a NaN is either extreme
            excluded = self._add_non_finite(rows, position, values)
            count = count - _count(excluded)
            low_at, low = _extreme(np.where(excluded, np.inf, values), np.argmin)
            high_at, high = _extreme(np.where(excluded, -np.inf, values), np.argmax)
        first = (self.finite[rows] == 0) & (count > 0)
        if (lower := first | (low < self.min[rows]) & (count > 0)).any():
            self.min[rows][lower], self.argmin[rows][lower] = low[lower], position + low_at[lower]
        if (higher := first | (high > self.max[rows]) & (count > 0)).any():
            self.max[rows][higher] = high[higher]
            self.argmax[rows][higher] = position + high_at[higher]
        self._add_moments(rows, values, count, excluded)

    def _add_non_finite(self, rows: slice, position: int, values: Array) -> Array:
        masks = np.isnan(values), values == np.inf, values == -np.inf
        for kind, mask in zip(NON_FINITE, masks, strict=True):
            found = _count(mask)
            new = (self.counts[kind][rows] == 0) & (found > 0)
            self.firsts[kind][rows][new] = position + mask.argmax(axis=1)[new]
            self.counts[kind][rows] += found
        excluded: Array = ~np.isfinite(values)
        return excluded

    def _add_moments(
        self, rows: slice, values: Array, count: Array | int, excluded: Array | None
    ) -> None:
        wide = self._wide[: values.size].reshape(values.shape)
        wide[...] = values
        divisor = np.maximum(count, 1)
        mean, squares, raw_squares = self._moments(wide, divisor, excluded)
        if not (squares >= _LEAST_SPREAD * raw_squares).all() or np.isinf(raw_squares).any():
            wide -= mean[:, None]
            correction, squares, _ = self._moments(wide, divisor, excluded)
            mean += np.nan_to_num(correction, posinf=0, neginf=0)
        # Chan, Golub and LeVeque's rule for merging two sets.
        before = self.finite[rows]
        shift, share = mean - self.mean[rows], count / np.maximum(before + count, 1)
        self.squares[rows] += np.fmax(squares, 0) + shift * (shift * (share * before))
        self.mean[rows] += shift * share
        before += count

    def _moments(
        self, wide: Array, count: Array, excluded: Array | None
    ) -> tuple[Array, Array, Array]:
        if excluded is not None:
            np.putmask(wide, excluded, 0)
        total, raw_squares = np.einsum("ij->i", wide), np.vecdot(wide, wide)
        mean = total / count
        return (
            mean,
            np.where(np.isinf(raw_squares), np.inf, raw_squares - mean * total),
            raw_squares,
        )


def _extreme(values: Array, find: Callable[[Array, int], Array]) -> tuple[Array, Array]:
    """Each row's first extreme: its position and its value."""
    positions = find(values, 1)
    return positions, values[np.arange(len(values)), positions]


def _count(mask: Array) -> Array:
    if mask.shape[1] >= 2048:  # count_nonzero is only fast without an axis
        return np.array([np.count_nonzero(row) for row in mask])
    counts: Array = mask.view(np.uint8).sum(axis=1, dtype=np.int16).astype(np.int64)
    return counts

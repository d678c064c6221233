"""From values to the levels of a colour scale.

Each element becomes a level, and each level a rank: the further from the mean, the higher, with
the non-finite levels on top. Shrinking keeps the highest rank of each cell, so that no spike or
NaN is averaged away.
"""

import numpy as np

from core.dtypes import Array, Dtype

LEVELS = 252  # of a heat map's colour scale; the four that follow stand for themselves
GAP, NEGINF, POSINF, NAN = range(LEVELS, 256)
SPECIAL_COLOURS = {
    GAP: (128, 128, 128),
    NEGINF: (0, 255, 255),
    POSINF: (255, 0, 0),
    NAN: (255, 0, 255),
}


class Scale:
    def __init__(self, low: float, high: float, mean: float, count: int) -> None:
        self._low, self._count = low, count
        self._step = (np.longdouble(high) - low) / (count - 1)  # float64 may not hold it
        distance = np.abs(np.arange(count) - self._positions(np.array([mean])) + 0.5)
        self.level_of_rank = np.append(distance.argsort(kind="stable"), np.arange(count, 256))
        self._rank_of_level = self.level_of_rank.argsort().astype(np.uint8)

    def ranks(self, values: Array, ranked: bool) -> Array:
        levels = self._positions(values).clip(0, self._count - 1).astype(np.uint8)
        if self._count == LEVELS and (special := special_levels(values)) is not None:
            np.maximum(levels * (special == 0), special, out=levels)
        return self._rank_of_level.take(levels) if ranked else levels

    def _positions(self, values: Array) -> Array:
        if not self._step > 0:
            sides = np.sign(values.astype(np.float64) - self._low)
            return np.asarray(sides * self._count + self._count // 2)
        real = self._precision(values.dtype)
        positions: Array = np.subtract(values, real(self._low), dtype=real)
        positions *= real(1 / self._step)
        positions += 0.5
        return positions

    def _precision(self, dtype: Dtype) -> type:
        """The fastest type that tells the levels apart, and does not overflow between the ends."""
        if dtype == np.float32 and 1e-30 < self._step < 1e30 and abs(self._low) < 1e3 * self._step:
            return np.float32
        return np.float64 if 1e-300 < self._step < 1e300 else np.longdouble


def special_levels(values: Array) -> Array | None:
    """NAN, POSINF or NEGINF for a non-finite value, else 0; None if all are finite."""
    if values.dtype.kind != "f" or np.isfinite(values).all():
        return None
    special = np.zeros(values.shape, np.uint8)
    special[values == -np.inf], special[values == np.inf] = NEGINF, POSINF
    special[np.isnan(values)] = NAN
    return special

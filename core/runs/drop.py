"""Where two runs part: the largest fall in SNR."""

import math
from collections.abc import Sequence
from itertools import pairwise

_FLOAT32_DB = 150.0  # about where float32's own rounding lies


def largest_drop(snr_by_name: Sequence[tuple[str, float]]) -> str | None:
    """Equal tensors count as only a little better than the best others, and not infinitely.

    Else the step from an equal input to a correctly rounded layer would hide every real fault.
    """
    ceiling = max([_FLOAT32_DB, *(snr + 1 for _, snr in snr_by_name if snr < math.inf)])
    largest, where = 0.0, None
    for (_, before), (name, after) in pairwise(snr_by_name):
        if (drop := min(before, ceiling) - min(after, ceiling)) > largest:
            largest, where = drop, name
    return where

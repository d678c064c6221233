"""Checking the `Points` body, which may hold a million numbers, without pydantic's copy of it."""

import itertools
from typing import Any

import numpy as np

from core.dtypes import Array
from core.errors import InvalidRequest, OutOfBounds, quoted


def coordinates(body: Any) -> dict[str, Array]:
    """A JSON body as arrays of integers, by lower-case axis letter or under `index`."""
    keys = [key.lower() for key in body] if isinstance(body, dict) else []
    letters = all(len(key) == 1 for key in keys) and len(set(keys)) == len(keys)
    if not keys or not (letters or list(body) == ["index"]):
        raise InvalidRequest(
            'expected a list for each axis letter, as {"h": [0, 1], "w": [2, 2], "c": [0, 0]}, '
            f'or {{"index": [[0, 0, 2, 0]]}}; got {quoted(list(body) if keys else body)}'
        )
    return {key.lower(): _integers(key, value) for key, value in body.items()}


def _integers(key: str, value: Any) -> Array:
    shape: tuple[int, ...] = (len(value),) if isinstance(value, list) else ()
    flat = value if shape else [value]
    if key == "index":
        if not shape or set(map(type, value)) - {list} or len(set(map(len, value))) > 1:
            raise InvalidRequest("index takes a list of points, each a list of one length")
        shape += (len(value[0]) if value else 0,)
        flat = list(itertools.chain.from_iterable(value))
    if set(map(type, flat)) - {int}:  # NumPy would take 1.5 for 1, and true too
        wrong = next(item for item in flat if type(item) is not int)
        raise InvalidRequest(f"{quoted(key)} takes integers; got {quoted(wrong)}")
    try:
        return np.fromiter(flat, np.int64, len(flat)).reshape(shape)
    except OverflowError:
        raise OutOfBounds(f"{quoted(key)} has a coordinate of more than 63 bits") from None

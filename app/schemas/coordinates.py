"""Checking the `Points` body, which may hold a million numbers, without pydantic's copy of it."""

from typing import Any

from core.dtypes import Array
from core.errors import InvalidRequest, quoted
from core.features.points import side_by_side
from core.formats.lists import coordinates


def points_of(body: Any, axes: str | None) -> tuple[Array, str | None]:
    """The points, and the axes of their columns if they are not in stored order."""
    keys = [key.lower() for key in body] if isinstance(body, dict) else []
    if keys == ["index"] == list(body):
        return coordinates(body["index"], "index"), axes
    letters = all(len(key) == 1 and key.isalpha() for key in keys) and len(set(keys)) == len(keys)
    if not keys or not letters:
        raise InvalidRequest(
            'expected a list for each axis letter, as {"h": [0, 1], "w": [2, 2], "c": [0, 0]}, '
            f'or {{"index": [[0, 0, 2, 0]]}}; got {quoted(list(body) if keys else body)}'
        )
    if axes is not None:
        raise InvalidRequest("the body names the axes already", "leave {axes=} out")
    columns = {key: coordinates(value, key) for key, value in body.items()}
    for key, column in columns.items():
        if column.ndim > 1:
            raise InvalidRequest(f"{key} takes integers, in one list; got shape {column.shape}")
    return side_by_side(columns), "".join(keys)

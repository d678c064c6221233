"""Names, options and selections as a request's path and query."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from types import EllipsisType
from typing import Any, SupportsIndex, TypeAlias
from urllib.parse import quote

from tensorside_client.errors import InvalidRequest

Item: TypeAlias = SupportsIndex | slice | str
Index: TypeAlias = Item | EllipsisType | Sequence[Item | EllipsisType]


def tensor_path(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a tensor's name is a str; got {type(name).__name__}")
    return "/v1/tensors/" + _encoded(name)


def query(options: Mapping[str, object], selection: Sequence[str] = ()) -> str:
    """Options that are None or False are left out."""
    pairs = [
        f"{key}={_option(value)}"
        for key, value in options.items()
        if value is not None and value is not False
    ]
    return "?" + "&".join([*selection, *pairs]) if selection or pairs else ""


def selection(index: Index | None, axes: Mapping[str, object]) -> list[str]:
    pairs = [f"{axis_letter(key)}={_spelled(item)}" for key, item in axes.items()]
    if index is not None:
        pairs.append("index=" + ",".join(map(_spelled, items_of(index))))
    return pairs


def items_of(index: Any) -> Iterable[object]:
    """One for each axis."""
    several = isinstance(index, tuple | list) or getattr(index, "ndim", 0) == 1
    return index if several else [index]


def axis_letter(key: str) -> str:
    if not (len(key) == 1 and key.isascii() and key.isalpha()):
        raise TypeError(f"{key!r} is neither an option of this call nor an axis letter")
    return key


def is_integer(item: object) -> bool:
    """A bool is not: NumPy takes it for a mask."""
    if isinstance(item, int):
        return not isinstance(item, bool)
    if getattr(item, "ndim", None) != 0:
        return False
    return "int" in str(getattr(item, "dtype", ""))  # NumPy's or torch's


def _option(value: Any) -> str:
    if isinstance(value, str):
        return _encoded(value)
    if hasattr(value, "tolist"):  # str() would round a float32, and wrap a torch tensor in words
        value = value.tolist()
    if isinstance(value, tuple | list):
        return ",".join(map(_option, value))
    return str(value).lower() if isinstance(value, bool) else _encoded(str(value))


def _spelled(item: object) -> str:
    if type(item) is int:
        return str(item)
    if isinstance(item, slice):
        parts = item.start, item.stop, item.step
        return ":".join("" if part is None else str(operator.index(part)) for part in parts)
    if item is ...:
        return "..."
    if isinstance(item, str):
        return _encoded(item)
    if is_integer(item):
        return str(operator.index(item))  # type: ignore[arg-type]
    raise InvalidRequest(f"an axis is selected by an integer or a slice; got {item!r:.80}")


def _encoded(text: str) -> str:
    if text.isascii() and text.isalnum():
        return text
    return quote(text, safe="", errors="surrogateescape")

"""The message of a failed `assert_close`."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tensorside_client.errors import RankMismatch, ShapeMismatch, TensorsideError
from tensorside_client.results import Comparison


def failure(
    name: str, layout: str | None, compare: Callable[..., Comparison], options: dict[str, Any]
) -> str | None:
    """None if the two sides are close."""
    try:
        found = compare(**options)
    except (RankMismatch, ShapeMismatch) as error:
        return f"{name} is different: {error}"
    if found:
        return None
    if "C" in (layout or "") and "by" not in options:
        with suppress(TensorsideError):  # the channels only add to the message
            by_channel = compare(**options, by="c")
            if by_channel.version == found.version and not by_channel:
                found = by_channel
    return f"{name} is {found}"

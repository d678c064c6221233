"""Stopping work whose caller has gone. Long loops ask between blocks, and writes before commit."""

from collections.abc import Callable
from contextvars import ContextVar

from core.errors import Cancelled


def _never() -> bool:
    return False


# Whoever serves a caller sets this. Any thread may call it, and it must be cheap.
caller_is_gone: ContextVar[Callable[[], bool]] = ContextVar("caller_is_gone", default=_never)


def check_cancelled() -> None:
    if caller_is_gone.get()():
        raise Cancelled("the caller has gone, so its request was dropped; nothing has changed")

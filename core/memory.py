"""Announcing a large allocation, so that whoever serves many callers can bound their sum."""

from collections.abc import Callable
from contextvars import ContextVar

# Whoever serves a caller sets this. It must not block, and raises `Busy` if there is no room.
memory_account: ContextVar[Callable[[int], None] | None] = ContextVar("memory", default=None)


def reserve_memory(nbytes: int) -> None:
    """Call it before anything has changed. The bytes count until the request ends."""
    if (account := memory_account.get()) is not None:
        account(nbytes)

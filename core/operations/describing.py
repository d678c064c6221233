"""What is registered: one tensor, a page of them, or how many are in each state."""

import threading
import time
from collections.abc import Iterator
from typing import NamedTuple, get_args

from core.cancellation import check_cancelled
from core.errors import Damaged, InvalidRequest, quoted
from core.precondition import TensorRef
from core.storage import Store
from core.storage.buffers.file import inspect
from core.storage.catalog import Order
from core.storage.entry import Description, State
from core.storage.store import state_of

_CHEAP_COUNT_SECONDS = 0.05


class Page(NamedTuple):
    tensors: Iterator[Description]  # made as they are asked for: one can take megabytes
    next: str | None


def describe(store: Store, tensor: TensorRef, wait: bool = True) -> Description:
    description = store.describe(tensor.name, wait)
    tensor.precondition.check_identity(tensor.name, description.entry.id)
    return description


def list_page(store: Store, prefix: str, order: Order, after: str, limit: int) -> Page:
    """`after` is the `next` of the page before."""
    start = after if order == "name" else _position(after)
    listing = store.catalog.listing(prefix, order, start, limit + 1)
    if len(listing) <= limit:
        return Page(store.descriptions(listing), None)
    last = listing[limit - 1]
    cursor = last.name if order == "name" else f"@{last.position}"
    return Page(store.descriptions(listing[:limit]), cursor)


def count_by_state(store: Store) -> dict[State, int]:
    """It looks at every buffer's trailer, since a neighbour that dies tells nobody."""
    counts = dict.fromkeys(get_args(State.__value__), 0)
    unreadable = {}
    for number, (file, size_bytes, tensors) in enumerate(store.catalog.buffers()):
        if not number % 1024:
            check_cancelled()
        try:
            status, _ = inspect(store.folder.buffer_path(file), size_bytes)
            counts[state_of(status)] += tensors
        except Damaged:
            unreadable[file] = tensors
    if unreadable:  # a file that is gone is no fault if its tensor was deleted meanwhile
        registered = unreadable.keys() & store.catalog.files_starting("")
        counts["damaged"] = sum(unreadable[file] for file in registered)
    return counts


class StateCounter:
    """Repeats its last count for a while if that was slow, so that a scrape stays cheap."""

    def __init__(self, store: Store) -> None:
        self._store, self._guard = store, threading.Lock()
        self._counts: dict[State, int] = {}
        self._valid_until = 0.0

    def counts(self) -> dict[State, int]:
        with self._guard:
            if (started := time.monotonic()) >= self._valid_until:
                cpu_started = time.thread_time()
                self._counts = count_by_state(self._store)
                cpu_seconds = time.thread_time() - cpu_started
                if cpu_seconds > _CHEAP_COUNT_SECONDS:
                    self._valid_until = started + 20 * cpu_seconds
            return self._counts


def _position(cursor: str) -> int:
    if not cursor:
        return 0
    digits = cursor.removeprefix("@")
    if digits == cursor or not (digits.isdecimal() and len(digits) < 19):
        raise InvalidRequest(
            f"{quoted(cursor)} is not the `next` of a page in this order",
            "pass that as {after=}, as it came",
        )
    return int(digits)

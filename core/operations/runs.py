"""Runs: the tensors under one prefix, in their order. Their statistics are here.

One tensor is locked at a time, so a long run holds up no writer for long.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from core.cancellation import check_cancelled
from core.errors import Busy, Cancelled, TensorError
from core.inspection.part import Part
from core.inspection.statistics import Statistics, check_extras, summarize
from core.limits import check_limit
from core.memory import reserve_memory
from core.operations.reading import point_reader
from core.selection import Selection
from core.storage import Store
from core.storage.catalog import Listed
from core.storage.entry import Stamp
from core.tensor import TensorInfo

_BYTES_A_NAME = 1024  # its entry in the listing, and in the answer
_MOST_LOCK_TIMEOUTS = 2


class Summary(NamedTuple):
    info: TensorInfo
    stamp: Stamp
    statistics: Statistics


class Unreadable(NamedTuple):
    info: TensorInfo
    error: TensorError


class Attempts:
    """A fault of one tensor goes into its entry, and the rest of the run is still answered."""

    def __init__(self) -> None:
        self._timeouts = 0

    def make[T](self, work: Callable[[], T]) -> T | TensorError:
        check_cancelled()
        try:
            return work()
        except TensorError as error:
            self._timeouts += isinstance(error, Busy)
            # A whole run that is locked would otherwise cost a timeout for each tensor.
            if isinstance(error, Cancelled) or self._timeouts > _MOST_LOCK_TIMEOUTS:
                raise
            error.__context__ = None  # frames keep buffers mapped
            return error.with_traceback(None)


def list_run(store: Store, prefix: str) -> list[Listed]:
    listing = store.catalog.listing(prefix, "loaded", limit=store.limits.members + 1)
    way_out = "give a longer prefix, or raise {max_members}"
    check_limit(len(listing), store.limits.members, "or more tensors in one run", way_out)
    return listing


def layout_for(info: TensorInfo, layout: str | None) -> str | None:
    """As in an archive, a run's layout is for the tensors of its rank."""
    return layout if layout and len(layout) == len(info.shape) else None


def run_statistics(
    store: Store,
    prefix: str,
    selection: Selection,
    *,
    layout: str | None = None,
    dequantize: bool = False,
    bins: int | None = None,
    top: int | None = None,
) -> Iterator[Summary | Unreadable]:
    """Each is computed when it is asked for. `dequantize` is for the tensors that are quantized."""
    listing = list_run(store, prefix)
    reserve_memory(len(listing) * _BYTES_A_NAME)
    check_extras(len(listing), bins, top, store.limits)

    def summary(name: str) -> Summary:
        with store.read(name) as lock:
            info = lock.tensor.entry.info
            real = dequantize and info.quantization is not None
            names = info.layout or layout_for(info, layout)
            reader = point_reader(lock.tensor.reader, names, real)
            found = summarize(Part.of(reader, selection), store.limits, bins, top)
            return Summary(info, lock.stamp, found)

    attempts = Attempts()
    for info in definitions(store, listing):
        found = attempts.make(partial(summary, info.name))
        yield Unreadable(info, found) if isinstance(found, TensorError) else found


def definitions(store: Store, listing: Sequence[Listed]) -> Iterator[TensorInfo]:
    """A tensor that has been replaced since gives its successor's, and a deleted one none."""
    rows = store.catalog.rows(listing)
    row = next(rows, None)
    for listed in listing:
        if row is not None and row.entry.id == listed.id:
            yield row.entry.info
            row = next(rows, None)
        elif successor := store.catalog.find(listed.name):
            yield successor.info

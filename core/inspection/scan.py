"""One walk over the elements, for everything that sums them up: by blocks, on several cores.

The work is cut into tasks by the shape alone, and their results are merged in order. So an answer
does not depend on the number of cores.
"""

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache
from itertools import batched
from typing import NamedTuple, Protocol, Self

import numpy as np

from core.blocks import Block
from core.cancellation import check_cancelled
from core.dtypes import Array
from core.inspection.part import BLOCK_ELEMENTS, runs
from core.reader import Reader

_MOST_THREADS = 4  # more would mostly wait for the GIL, and each holds its blocks
_TASK_ELEMENTS = 1 << 21
_MOST_CHANNELS_A_TASK = 256
_MOST_ENTRIES_A_TASK = 1 << 16  # several tasks' results wait to be merged
_SHORT_ROW_ELEMENTS = 1 << 15
_CACHE_LINE_BYTES = 64
# Where channels are interleaved, a block is transposed. It is larger, so that its rows are long.
_INTERLEAVED_CHANNELS = 64
_INTERLEAVED_BYTES = 4 << 20


class Accumulator(Protocol):
    def add(self, position: int, /, *sides: Array) -> None:
        """Take in the next elements of each side. `position` is that of the first, in C order."""

    def merge(self, later: Self, /) -> None:
        """Take in what another has gathered from the elements that follow."""


class _Task(NamedTuple):
    channels: range
    blocks: Sequence[tuple[int, Block]]  # of the other axes, each with its position


def scan[A: Accumulator](
    readers: Sequence[Reader],
    axis: int | None,
    read: Callable[[Reader, Block], Array],
    start: Callable[[int], A],
    entries: int = 1,
) -> Iterator[A]:
    """An accumulator for each position along `axis`, or one for everything.

    The readers have one shape. `read` gives a block as a flat array, and `start` a fresh
    accumulator for a channel, which grows to hold this many `entries`.
    """
    order = [axis, *(other for other in range(len(readers[0].shape)) if other != axis)]
    readers = [reader.over(reader.info.with_axes(order)) for reader in readers]
    info = readers[0].info
    if not info.count:
        yield from map(start, range(info.shape[0]))
        return

    # Threads that both make short calls spend their time on handing each other the GIL.
    one_thread = threading.Lock()

    def run(task: _Task) -> tuple[range, list[A]]:
        rows = slice(task.channels.start, task.channels.stop)
        accumulators = [start(channel) for channel in task.channels]
        with np.errstate(all="ignore"):
            for position, block in task.blocks:
                sides = [read(side, (rows, *block)) for side in readers]
                sides = [side.reshape(len(accumulators), -1) for side in sides]
                with one_thread if sides[0].shape[1] <= _SHORT_ROW_ELEMENTS else nullcontext():
                    for accumulator, *values in zip(accumulators, *sides, strict=True):
                        accumulator.add(position, *values)
        return task.channels, accumulators

    tasks = _tasks(readers, min(max(1, _MOST_ENTRIES_A_TASK // entries), _MOST_CHANNELS_A_TASK))
    if info.count > _TASK_ELEMENTS and (threads := _threads()) > 1:
        results = _pool().map(run, tasks, buffersize=2 * threads)
    else:
        results = map(run, tasks)
    current: list[A] = []
    current_channels = range(0)
    for channels, accumulators in results:
        check_cancelled()
        if channels == current_channels:
            for earlier, later in zip(current, accumulators, strict=True):
                earlier.merge(later)
        else:
            yield from current
            current_channels, current = channels, accumulators
    yield from current


def _tasks(readers: Sequence[Reader], most_channels: int) -> Iterator[_Task]:
    """The first axis has the channels."""
    info = readers[0].info
    itemsize = max(4, *(reader.info.dtype.itemsize for reader in readers))  # small types widen
    channels, rest = info.shape[0], info.shape[1:]
    block_elements = BLOCK_ELEMENTS
    at_once = min(max(1, block_elements // math.prod(rest)), channels, most_channels)
    if channels > 1 and 0 < abs(info.strides_bytes[0]) < _CACHE_LINE_BYTES:
        at_once = max(at_once, min(channels, most_channels, _INTERLEAVED_CHANNELS))
        block_elements = min(at_once * BLOCK_ELEMENTS, _INTERLEAVED_BYTES // itemsize)
    for first in range(0, channels, at_once):
        rows = range(first, min(first + at_once, channels))
        blocks = runs(rest, block_elements // at_once)
        for batch in batched(blocks, _TASK_ELEMENTS // block_elements, strict=False):
            yield _Task(rows, batch)


def _threads() -> int:
    return min(os.process_cpu_count() or 1, _MOST_THREADS)


@cache
def _pool() -> ThreadPoolExecutor:
    """All requests share it, so that they add no threads. NumPy and NumKong release the GIL."""
    return ThreadPoolExecutor(_threads(), "scan")


os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of the threads

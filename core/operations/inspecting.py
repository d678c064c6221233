"""Statistics, comparisons and pictures of one stored tensor, each of one version."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from core.dtypes import Allocator
from core.errors import InvalidRequest
from core.formats.bodies import BodyOptions, open_expected
from core.formats.stream import Stream
from core.inspection.comparison import Comparison, check_not_empty, compare
from core.inspection.pairing import describe_expected, line_up
from core.inspection.part import Part
from core.inspection.picture import Drawing, Picture, draw
from core.inspection.statistics import Statistics, summarize
from core.inspection.tolerance import Tolerance
from core.loader import LoadOptions
from core.operations.reading import lock_in_turn, point_reader
from core.precondition import TensorRef
from core.reader import Reader
from core.selection import Selection
from core.storage import Store
from core.storage.buffers.waiting import WouldWait, is_quick
from core.storage.entry import Stamp
from core.tensor import TensorInfo

type Pack = Callable[[Any], object]  # makes each entry of a long list smaller


def statistics(
    store: Store,
    tensor: TensorRef,
    selection: Selection,
    *,
    layout: str | None = None,
    dequantize: bool = False,
    bins: int | None = None,
    top: int | None = None,
    by: str | None = None,
    pack: Pack = dict,
    wait: bool = True,
) -> tuple[Statistics, Stamp]:
    with lock_in_turn(store, tensor, wait) as lock:
        part = Part.of(point_reader(lock.tensor.reader, layout, dequantize), selection)
        if not wait and (by or top or bins or not is_quick(part.reader.info)):
            raise WouldWait
        return summarize(part, store.limits, bins, top, by, pack), lock.stamp


def compare_with_tensor(
    store: Store,
    tensor: TensorRef,
    other: str,
    selection: Selection,
    tolerance: Tolerance,
    *,
    layout: str | None = None,
    by: str | None = None,
    pack: Pack = dict,
) -> tuple[Comparison, Stamp]:
    with _locked_sides(store, tensor, other, selection, layout) as (part, expected, stamp):
        check_not_empty(part)
        return compare(part, expected, tolerance, store.limits, by, pack), stamp


def compare_with_file(
    store: Store,
    tensor: TensorRef,
    stream: Stream,
    body: BodyOptions,
    options: LoadOptions,
    tolerance: Tolerance,
    *,
    by: str | None = None,
    pack: Pack = dict,
) -> tuple[Comparison, Stamp]:
    """`body` and `options` describe the file, as they do for a load."""
    if not stream.peek(1):
        raise InvalidRequest(
            "there are no expected values", "send them as the body, or give {with=}"
        )
    file = open_expected(stream, body, store.tensors.entry(tensor.name).info, options, store.limits)
    store.limits.check_tensor(file.shape, file.dtype.itemsize)

    def lined_up(reader: Reader) -> tuple[Part, TensorInfo]:
        part = Part.of(reader, options.selection, options.layout)
        check_not_empty(part)
        return part, describe_expected(part, file, options)

    with lock_in_turn(store, tensor) as lock:  # refuse early, but hold no lock while the file comes
        lined_up(lock.tensor.reader)
    with store.scratch() as scratch:
        elements = file.read_all(scratch.empty)
        with lock_in_turn(store, tensor) as lock:
            part, expected = lined_up(lock.tensor.reader)
            found = compare(part, Reader(expected, elements), tolerance, store.limits, by, pack)
            return found, lock.stamp


def picture(
    store: Store,
    tensor: TensorRef,
    selection: Selection,
    how: Drawing,
    empty: Allocator,
    *,
    other: str | None = None,
    layout: str | None = None,
    dequantize: bool = False,
) -> tuple[Picture, Stamp]:
    """With `other`, it shows the absolute error. The pixels may come from `empty`."""
    if other is not None:
        with _locked_sides(store, tensor, other, selection, layout) as (part, expected, stamp):
            return draw(part, expected, how, empty), stamp
    with lock_in_turn(store, tensor) as lock:
        part = Part.of(point_reader(lock.tensor.reader, layout, dequantize), selection)
        return draw(part, None, how, empty), lock.stamp


class _Sides(NamedTuple):
    part: Part
    expected: Reader
    stamp: Stamp


@contextmanager
def _locked_sides(
    store: Store, tensor: TensorRef, other: str, selection: Selection, layout: str | None
) -> Iterator[_Sides]:
    with store.read_together([tensor.name, other]) as (ours, theirs):
        tensor.precondition.check(tensor.name, *ours.stamp)
        part, expected = line_up(ours.tensor.reader, theirs.tensor.reader, selection, layout)
        yield _Sides(part, expected, ours.stamp)

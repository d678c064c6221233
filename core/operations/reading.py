"""Reading one tensor: an element, or a part that stays locked while it is sent."""

from typing import NamedTuple

from core.layout import check_own_order
from core.precondition import TensorRef
from core.reader import Reader
from core.selection import Selection
from core.storage import Store
from core.storage.buffers.open_tensors import Lock
from core.storage.buffers.waiting import WouldWait
from core.storage.entry import Stamp
from core.values import Number


class Element(NamedTuple):
    value: Number
    stamp: Stamp


class LockedPart(NamedTuple):
    """`reader` holds one version until the caller releases `lock`."""

    reader: Reader
    lock: Lock


def lock_in_turn(store: Store, tensor: TensorRef, wait: bool = True) -> Lock:
    """For a read that may last: it goes behind the writers that are waiting."""
    lock = store.read(tensor.name, wait, tensor.precondition)
    if not wait and lock.tensor.buffer.has_waiter():
        lock.release()
        raise WouldWait
    return lock


def read_element(
    store: Store,
    tensor: TensorRef,
    selection: Selection,
    *,
    layout: str | None = None,
    dequantize: bool = False,
    wait: bool = True,
) -> Element:
    with store.read(tensor.name, wait, tensor.precondition) as lock:
        reader = point_reader(lock.tensor.reader, layout, dequantize)
        return Element(reader.item(selection.point(reader.info)), lock.stamp)


def point_reader(reader: Reader, layout: str | None, dequantize: bool) -> Reader:
    if layout is not None:
        check_own_order(reader.info, layout)
        reader = reader.named(layout)
    return reader.dequantized() if dequantize else reader


def lock_part(
    store: Store,
    tensor: TensorRef,
    selection: Selection,
    *,
    layout: str | None = None,
    dequantize: bool = False,
    wait: bool = True,
) -> LockedPart:
    lock = lock_in_turn(store, tensor, wait)
    try:
        reader = lock.tensor.reader.dequantized() if dequantize else lock.tensor.reader
        return LockedPart(reader.select(selection, layout), lock)
    except BaseException:
        lock.release()
        raise


def lock_buffer(store: Store, tensor: TensorRef, wait: bool = True) -> LockedPart:
    """Every byte of the buffer, padding included."""
    lock = lock_in_turn(store, tensor, wait)
    return LockedPart(lock.tensor.reader.over(lock.tensor.entry.info.whole_buffer()), lock)

"""Writing to one tensor: an array, one element, or the raw buffer."""

from core.dtypes import as_bytes
from core.errors import BadFile, ReadOnly
from core.formats.array_file import ArrayFile
from core.formats.bodies import BodyOptions, open_to_load
from core.formats.json_text import QUICK_JSON_BYTES
from core.formats.npy import MAGIC
from core.formats.stream import Stream
from core.layout import check_own_order, named
from core.loader import LoadOptions, Payload
from core.operations.reading import Element
from core.precondition import Precondition, TensorRef
from core.provenance import SourceObject
from core.reader import check_writable
from core.selection import Selection
from core.storage import Store
from core.storage.buffers.waiting import WouldWait
from core.storage.entry import Description, Entry, Stamp
from core.storage.store import retry_if_overtaken
from core.storage.writes.loading import Load, Terms
from core.tensor import TensorInfo
from core.values import element


def entry_to_write(store: Store, tensor: TensorRef) -> Entry:
    """The version is checked later, under the lock."""
    entry = store.tensors.entry(tensor.name)
    tensor.precondition.check_identity(entry.name, entry.id)
    return entry


def load(
    store: Store,
    tensor: TensorRef,
    stream: Stream,
    body: BodyOptions,
    options: LoadOptions,
    ttl_seconds: float | None = None,
    wait: bool = True,
    source: SourceObject | None = None,
) -> Description:
    if not wait and body.format == "json" and (stream.size or 0) > QUICK_JSON_BYTES:
        raise WouldWait
    entry = None if body.format == "npy" else store.tensors.find(tensor.name)
    file, options = open_to_load(stream, body, entry.info if entry else None, options, store.limits)
    load = Load(tensor.name, file, options, Terms(tensor.precondition, source))
    return store.load(load, ttl_seconds, wait)


def write_element(
    store: Store,
    tensor: TensorRef,
    selection: Selection,
    value: object,
    *,
    layout: str | None = None,
    wait: bool = True,
) -> Element:
    """Gives the value as it is now stored."""

    def attempt() -> Element:
        entry = entry_to_write(store, tensor)
        check_own_order(entry.info, layout)
        target = entry.info.select(selection.point(named(entry.info, layout)))
        check_writable(entry.info, entry.read_only)
        stored = element(value, target.dtype)
        stream = Stream.of(bytes(as_bytes(stored)))
        written = _overwrite(store, entry, target, stream, tensor.precondition, wait)
        return Element(stored.item(), Stamp(entry.id, written.version or 0))

    return retry_if_overtaken(attempt)


def write_buffer(store: Store, tensor: TensorRef, stream: Stream, wait: bool = True) -> Description:
    entry = entry_to_write(store, tensor)
    if entry.parent is not None:
        raise ReadOnly(
            f"{entry.name} shares the buffer of {entry.parent.name}; write that one's buffer, "
            "or load a .npy into this one"
        )
    looks_like_npy = stream.peek(len(MAGIC)) == MAGIC
    try:
        target = entry.info.whole_buffer()
        return _overwrite(store, entry, target, stream, tensor.precondition, wait)
    except BadFile as error:
        if looks_like_npy:
            raise BadFile(error.cause, "it looks like a .npy file: send that to {load}") from None
        raise


def _overwrite(
    store: Store,
    entry: Entry,
    target: TensorInfo,
    stream: Stream,
    precondition: Precondition,
    wait: bool,
) -> Description:
    file = ArrayFile(target.dtype, target.shape, False, stream)
    file.check_size()
    with store.begin(wait=wait) as transaction:
        transaction.overwrite(entry, Payload(file, target.dtype, target), precondition)
        return transaction.commit([entry])[0]

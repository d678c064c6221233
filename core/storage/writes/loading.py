"""Turning files into a transaction: each loads into its tensor, registers it, or replaces it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

from core.cancellation import check_cancelled
from core.errors import BadFile, InvalidRequest, Misfit, NotFound
from core.formats.array_file import ArrayFile
from core.formats.member import naming
from core.formats.stream import Stream
from core.limits import Limits
from core.loader import LoadOptions, Payload, plan_load
from core.memory import reserve_memory
from core.precondition import ALWAYS, Precondition
from core.provenance import SourceObject
from core.reader import check_writable
from core.redefinition import successor, tensor_for
from core.storage.catalog import Catalog, Overtaken
from core.storage.entry import Description, Entry, check_name, shared
from core.storage.writes.transaction import Renewal, Transaction
from core.tensor import Shape

_MOST_TRIES = 16
_BYTES_A_MEMBER = 1280  # its entry, and its steps in the transaction


class Terms(NamedTuple):
    """How one file's tensor enters the catalog."""

    precondition: Precondition = ALWAYS
    source: SourceObject | None = None
    position: str = ""  # new names are registered in this order, and among equals as they come
    exact: bool = False  # the file and the options alone define the tensor: nothing carries over


class Load(NamedTuple):
    name: str
    file: ArrayFile
    options: LoadOptions
    terms: Terms = Terms()


class Batch(NamedTuple):
    """What holds for all the files of one write."""

    ttl_seconds: float | None = None
    pruned_prefix: str | None = None  # every other tensor under it is deleted
    deletes: Sequence[tuple[Entry, Precondition]] = ()  # it is read after the last file
    expected_bytes: int = 0


class _Staged(NamedTuple):
    """Where a file's elements lie now, in case the tensor changes before the commit."""

    entry: Entry
    offset: int | None  # None if they were cast, quantized or padded, and are the file's no more
    shape: Shape
    fortran_order: bool
    options: LoadOptions
    terms: Terms


class Loading:
    def __init__(
        self,
        find: Callable[[str], Entry | None],
        catalog: Catalog,
        limits: Limits,
        begin: Callable[[], Transaction],
        batch: Batch,
        *,
        names_members: bool,
    ) -> None:
        self._find, self._catalog, self._limits = find, catalog, limits
        self._begin, self._batch, self._names_members = begin, batch, names_members

    def run(
        self, loads: Iterable[Load], overtaken: Transaction | None = None, tries: int = 1
    ) -> list[Description]:
        """Load all or none. If another request takes or frees a name first, start over."""
        with self._begin() as transaction:
            staged = self._stage_all(transaction, loads)
            if overtaken is not None:
                overtaken.close()
            try:
                return transaction.commit([item.entry for item in staged], self._renewal(staged))
            except Overtaken:
                if tries == _MOST_TRIES or any(item.offset is None for item in staged):
                    raise
            return self.run(_again(transaction, staged), transaction, tries + 1)

    def _renewal(self, staged: list[_Staged]) -> Renewal | None:
        if staged and not staged[0].options.selection.is_everything:
            return None
        sources = {item.entry.name: item.terms.source for item in staged if item.terms.source}
        return Renewal(self._batch.ttl_seconds, sources or None, self._batch.pruned_prefix)

    def _stage_all(self, transaction: Transaction, loads: Iterable[Load]) -> list[_Staged]:
        staged: dict[str, _Staged] = {}
        positions: dict[str, str] = {}
        terms = Terms()
        for load in loads:
            # Without their positions, most members have the same terms, and keep one copy of them.
            positions[load.name], own_terms = load.terms.position, load.terms._replace(position="")
            terms = terms if own_terms == terms else own_terms
            with naming(load.name) if self._names_members else nullcontext():
                if check_name(load.name) in staged:
                    raise BadFile("two members have this name; keep one")
                staged[load.name] = self._stage(transaction, load._replace(terms=terms))
            if not len(staged) % 64:
                check_cancelled()
                reserve_memory(64 * _BYTES_A_MEMBER)
        for entry, precondition in self._batch.deletes:
            transaction.drop(entry, precondition)
        if self._batch.pruned_prefix is not None:
            self._prune(transaction, self._batch.pruned_prefix, staged)
        return sorted(staged.values(), key=lambda item: positions[item.entry.name])

    def _prune(self, transaction: Transaction, prefix: str, staged: dict[str, _Staged]) -> None:
        if not staged:
            raise BadFile(f"there is nothing to load, so {prefix} is not pruned; delete it instead")
        self._catalog.deletable_ids(prefix)  # refuses a sub-tensor outside the prefix
        listing = self._catalog.listing(prefix, "name")
        for row in self._catalog.rows(listed for listed in listing if listed.name not in staged):
            transaction.drop(row.entry)

    def _stage(self, transaction: Transaction, load: Load) -> _Staged:
        file, options = load.file, load.options
        self._limits.check_tensor(file.shape, file.dtype.itemsize)
        if not options.selection.is_everything and (options.replace or self._batch.ttl_seconds):
            option = "{replace}" if options.replace else "{ttl=}"
            raise InvalidRequest(
                "a load with a selection writes only a part", f"leave out {option} or the selection"
            )
        old = self._find(load.name)
        load.terms.precondition.check_identity(load.name, old.id if old else None)
        payload = old and _plan_overwrite(old, load)
        offset: int | None
        if old and payload:
            entry, fortran_order = old, file.fortran_order
            offset = transaction.overwrite(old, payload, load.terms.precondition)
        else:
            entry = self._new_entry(old, load)
            payload = plan_load(file, entry.info, options)
            if old:
                transaction.drop(old, load.terms.precondition)
            entry = transaction.create(entry, payload)
            offset = None if entry.padding else 0
            fortran_order = False  # a new buffer is in C order, whatever the file's
        if payload.changes_values:
            offset = None
        return _Staged(entry, offset, file.shape, fortran_order, options, load.terms)

    def _new_entry(self, old: Entry | None, load: Load) -> Entry:
        name, file, options = load.name, load.file, load.options
        if not options.selection.is_everything:
            raise NotFound(
                f"no tensor is named {name}, and a selection needs one; register it first"
            )
        if old is None:
            load.terms.precondition.check(name, None, 0)
        if old is None or load.terms.exact:
            info, padding = tensor_for(file, options, name), None
        else:
            info, padding = successor(old.info, old.padding, file, options)
        self._limits.check_tensor(info.shape, info.dtype.itemsize, info.size_bytes)
        info = replace(info, shape=shared(*info.shape), strides_bytes=shared(*info.strides_bytes))
        return Entry(info, padding)


def _plan_overwrite(entry: Entry, load: Load) -> Payload | None:
    """None if the tensor is to be replaced."""
    if load.terms.exact and (
        entry.parent or entry.info != tensor_for(load.file, load.options, entry.name)
    ):
        return None
    try:
        payload = plan_load(load.file, entry.info, load.options)
    except Misfit:
        if load.options.replace:
            return None
        raise
    check_writable(entry.info, entry.read_only)
    return payload


def _again(transaction: Transaction, staged: list[_Staged]) -> Iterator[Load]:
    for item in staged:
        with open(transaction.staged_file(item.entry), "rb", buffering=0) as raw:
            raw.seek(item.offset or 0)
            dtype, stream = item.entry.info.dtype, Stream(raw)
            file = ArrayFile(dtype, item.shape, item.fortran_order, stream, ends_stream=False)
            yield Load(item.entry.name, file, item.options, item.terms)

"""Turning files into a transaction: each loads into its tensor, registers it, or replaces it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

from core.errors import BadFile, InvalidRequest, Misfit, NotFound
from core.formats.array_file import ArrayFile
from core.formats.member import naming
from core.formats.stream import Stream
from core.limits import Limits
from core.loader import LoadOptions, Payload, element_dtype, is_void, plan_load, tensor_for
from core.reader import check_writable
from core.storage.catalog import Overtaken
from core.storage.entry import Entry, Versioned, check_name, shared
from core.storage.writes.transaction import Transaction, check_version
from core.tensor import Shape, TensorInfo

_MOST_TRIES = 16


class Load(NamedTuple):
    name: str
    file: ArrayFile
    options: LoadOptions


class _Staged(NamedTuple):
    """Where a file's elements lie now, in case the tensor changes before the commit."""

    entry: Entry
    offset: int
    shape: Shape
    fortran_order: bool
    options: LoadOptions
    unchanged: bool  # no cast or quantization stands between them and the file's


class Loading:
    def __init__(
        self,
        find: Callable[[str], Entry | None],
        limits: Limits,
        begin: Callable[[], Transaction],
        many: bool,
    ) -> None:
        self._find, self._limits, self._begin, self._many = find, limits, begin, many

    def run(
        self, loads: Iterable[Load], overtaken: Transaction | None = None, tries: int = 1
    ) -> list[Versioned]:
        """Load all or none. If another request takes or frees a name first, start over."""
        with self._begin() as transaction:
            staged = self._stage_all(transaction, loads)
            if overtaken is not None:
                overtaken.close()
            try:
                return transaction.commit([item.entry for item in staged])
            except Overtaken:
                if tries == _MOST_TRIES or not all(item.unchanged for item in staged):
                    raise
            return self.run(_again(transaction, staged), transaction, tries + 1)

    def _stage_all(self, transaction: Transaction, loads: Iterable[Load]) -> list[_Staged]:
        staged: dict[str, _Staged] = {}
        for load in loads:
            with naming(load.name) if self._many else nullcontext():
                if check_name(load.name) in staged:
                    raise BadFile("two members have this name; keep one")
                staged[load.name] = self._stage(transaction, load)
        return list(staged.values())

    def _stage(self, transaction: Transaction, load: Load) -> _Staged:
        name, file, options = load
        self._limits.check_tensor(file.shape, file.dtype.itemsize)
        if options.replace and not options.selection.is_everything:
            raise InvalidRequest(
                "only a whole tensor can be replaced", "leave out {replace} or the selection"
            )
        entry = self._find(name)
        payload = entry and _plan_overwrite(entry, load)
        if entry and payload:
            offset = transaction.overwrite(entry, payload, options.if_version)
            fortran_order = file.fortran_order
        else:
            info = self._new_tensor(entry, load)
            payload = plan_load(file, info, options)
            offset, fortran_order = 0, False  # a new buffer is in C order, whatever the file's
            if entry:
                transaction.drop(entry, options.if_version)
            entry = transaction.create(Entry(info), payload)
        unchanged = not payload.changes_values
        return _Staged(entry, offset, file.shape, fortran_order, options, unchanged)

    def _new_tensor(self, replaced: Entry | None, load: Load) -> TensorInfo:
        name, file, options = load
        if not options.selection.is_everything:
            raise NotFound(
                f"no tensor is named {name}, and a selection needs one; register it first"
            )
        if replaced is None:
            check_version(name, 0, options.if_version)
        elif is_void(file.dtype):
            options = options._replace(dtype=element_dtype(file, options.dtype, replaced.info))
        info = tensor_for(file, options, name)
        self._limits.check_tensor(info.shape, info.dtype.itemsize)
        return replace(info, shape=shared(*info.shape), strides_bytes=shared(*info.strides_bytes))


def _plan_overwrite(entry: Entry, load: Load) -> Payload | None:
    try:
        payload = plan_load(load.file, entry.info, load.options)
    except Misfit:
        if load.options.replace:
            return None
        raise
    check_writable(entry.info, entry.read_only)
    return payload


def _again(transaction: Transaction, staged: list[_Staged]) -> Iterator[Load]:
    for entry, offset, shape, fortran_order, options, _ in staged:
        with open(transaction.staged_file(entry), "rb", buffering=0) as raw:
            raw.seek(offset)
            file = ArrayFile(entry.info.dtype, shape, fortran_order, Stream(raw), ends_stream=False)
            yield Load(entry.name, file, options)

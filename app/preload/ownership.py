"""Which tensors a source may write: those that are still as it wrote them, and the unwritten."""

from collections.abc import Iterable
from typing import NamedTuple

from core.errors import Damaged, NotFound
from core.precondition import Precondition
from core.provenance import SourceObject
from core.storage import Store
from core.storage.entry import Description, Entry


class Owned(NamedTuple):
    id: int
    version: int
    source: SourceObject

    @property
    def unit(self) -> str:
        return self.source.index_path or self.source.path

    @property
    def precondition(self) -> Precondition:
        return Precondition(self.version, self.id)


class Vacancy(NamedTuple):
    """A write may go ahead, as long as the precondition holds."""

    precondition: Precondition
    registered: bool  # someone else gave the tensor its definition


class Ownership:
    """As things stood when a pass began. Each write checks again, under its locks."""

    def __init__(self, store: Store, location: str) -> None:
        self._store, self._location = store, location
        self.owned: dict[str, Owned] = {}
        self.overridden: set[str] = set()  # the source has them, but someone else wrote them last
        self.note(store.descriptions(store.catalog.with_source()))

    def note(self, tensors: Iterable[Description]) -> None:
        for entry, version, _, _, _, source, _ in tensors:
            if source and version and source.followed == self._location:
                self.owned[entry.name] = Owned(entry.id, version, source)

    def vacancy(self, name: str, path: str, etag: str) -> Vacancy | None:
        """None if this version of the file must not, or need not, be loaded into that name."""
        if name not in self.owned:
            try:
                tensor = self._store.describe(name)
            except NotFound:
                return Vacancy(Precondition(exists=False), registered=False)
            except Damaged:  # nobody can tell who wrote it last
                self.overridden.add(name)
                return None
            if tensor.state == "empty":
                return Vacancy(Precondition(0, tensor.entry.id), registered=True)
            self.note([tensor])
        owned = self.owned.get(name)
        if owned is None:
            self.overridden.add(name)
            return None
        if owned.source.etag == etag and owned.source.path == path:
            return None
        return Vacancy(owned.precondition, owned.source.registered)

    def deletes(self, names: Iterable[str]) -> list[tuple[Entry, Precondition]]:
        entries = self._store.catalog.with_ids([self.owned[name].id for name in names])
        return [(entry, self.owned[entry.name].precondition) for entry in entries]

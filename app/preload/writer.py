"""Bringing the tensors of some files up to date, in one write.

Of two files that give one name the first wins, whatever was loaded before, so that replicas with
different histories end up alike.
"""

import logging
from collections import defaultdict
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import closing

from app.preload.ownership import Ownership
from app.preload.records import Records
from app.preload.units import Unit
from app.sources.base import SourceFile
from app.sources.members import SourceReader
from core.errors import NotNumeric
from core.formats.member import Member, Members, Skipped, check_member_count
from core.loader import LoadOptions
from core.operations.archives import options_for
from core.precondition import Precondition
from core.storage import Store
from core.storage.entry import Entry
from core.storage.writes.loading import Batch, Load, Terms

_REPLACING = LoadOptions(replace=True)

logger = logging.getLogger("tensorside")


class Writer:
    """It serves one pass, and is given the units in their order."""

    def __init__(self, store: Store, location: str, records: Records) -> None:
        self._store, self._location, self._records = store, location, records
        self.ownership = Ownership(store, location)
        self.loaded = self.deleted = 0
        self.earlier_names: defaultdict[str, list[str]] = defaultdict(list)  # by their unit's path
        for name, owned in self.ownership.owned.items():
            self.earlier_names[owned.unit].append(name)
        self._claimed: set[str] = set()  # by the units so far

    def update(self, units: Sequence[Unit], reader: SourceReader) -> None:
        """It fetches only what it must, and deletes the members that an archive has lost."""
        names: set[str] = set()
        stale: list[tuple[Unit, SourceFile]] = []
        deletes: list[tuple[Entry, Precondition]] = []
        for unit in units:
            for file in unit.files:
                if (current := self._names_if_current(unit, file)) is None:
                    stale.append((unit, file))
                else:
                    names.update(current)

        def lost() -> list[str]:
            return [name for unit in units for name in self.left_over(unit.path, names)]

        def loads() -> Generator[Load]:
            for unit, file in stale:
                yield from self._loads(unit, file, reader, names)
            deletes.extend(self.ownership.deletes(lost()))

        if stale or lost():
            batch = Batch(deletes=deletes, expected_bytes=sum(f.size_bytes for _, f in stale))
            with closing(loads()) as staged:
                loaded = self._store.load_many(staged, batch)
            self._forget([entry.name for entry, _ in deletes])
            self.ownership.note(loaded)
            self.loaded += len(loaded)
        self._claimed |= names

    def keep(self, path: str) -> None:
        """Leave this unit's tensors as they are."""
        self._claimed.update(self.earlier_names.get(path, ()))

    def left_over(self, path: str, kept: Collection[str] = ()) -> list[str]:
        """The tensors that this unit once wrote, and that no file has asked for."""
        names = self.earlier_names.get(path, ())
        unclaimed = (name for name in names if name not in kept and name not in self._claimed)
        return [name for name in unclaimed if name in self.ownership.owned]

    def delete(self, names: list[str]) -> None:
        self._store.load_many([], Batch(deletes=self.ownership.deletes(names)))
        self._forget(names)

    def _forget(self, deleted: list[str]) -> None:
        for name in deleted:
            del self.ownership.owned[name]
        self.deleted += len(deleted)

    def _names_if_current(self, unit: Unit, file: SourceFile) -> list[str] | None:
        """None if the file has to be fetched."""
        members = (
            [""] if unit.is_npy else self._records.contents(file.path, unit.version(file.etag))
        )
        if members is None:
            return None
        names = [unit.prefix + member for member in members]
        for name in names:
            if name not in self._claimed and self.ownership.vacancy(name, file.path, file.etag):
                return None
        return names

    def _loads(
        self, unit: Unit, file: SourceFile, reader: SourceReader, names: set[str]
    ) -> Iterator[Load]:
        """Adds all that the file holds to `names`, also what is not loaded."""
        held, etag = [], file.etag
        for member in _members(unit, file, reader):
            if isinstance(member, Skipped):
                logger.warning("preload skips %r in %r: %s", member.name, file.path, member.detail)
                continue
            assert member.source is not None
            name, etag = unit.prefix + member.name, member.source.etag
            held.append(member.name)
            names.add(name)
            check_member_count(len(names), self._store.limits)
            if name in self._claimed:
                logger.warning("preload skips %r in %r: an earlier file has it", name, file.path)
            elif vacancy := self.ownership.vacancy(name, file.path, etag):
                source = member.source._replace(
                    followed=self._location,
                    index_path=unit.path if unit.shards else None,
                    registered=vacancy.registered,
                )
                # Only a definition that someone registered may carry over from the old tensor.
                exact = not vacancy.registered
                terms = Terms(vacancy.precondition, source, member.position, exact)
                yield Load(name, member.file, options_for(member, _REPLACING), terms)
        if not unit.is_npy:
            self._records.save_contents(file.path, unit.version(etag), held)


def _members(unit: Unit, file: SourceFile, reader: SourceReader) -> Members:
    if unit.shards:
        yield from reader.shards(unit.shards, [file.path])
    elif not unit.is_npy:
        yield from reader.archive(file.path)
    else:
        for member in reader.npy(file.path, unit.prefix):
            if not isinstance(member, Member):
                raise NotNumeric(member.detail)
            yield member._replace(name="")

"""One pass over the source: load what is new or changed, and delete what has gone.

Of two files that give one name the first wins, whatever was loaded before, so that replicas with
different histories end up alike.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import closing
from functools import partial

from app.preload.outcome import Failure
from app.preload.ownership import Ownership
from app.preload.records import Records, digest
from app.preload.units import Unit, index_paths, units_of
from app.sources.base import Source, SourceFile
from app.sources.members import SourceReader
from core.cancellation import check_cancelled
from core.errors import Busy, Cancelled, NotNumeric
from core.formats.checkpoint import Shards
from core.formats.member import Members, Skipped, check_member_count, is_archive, npy_name
from core.loader import LoadOptions
from core.operations.archives import options_for
from core.precondition import Precondition
from core.storage import Store
from core.storage.entry import Entry
from core.storage.writes.loading import Batch, Load, Terms

_REPLACING = LoadOptions(replace=True)

logger = logging.getLogger("tensorside")


class Sync:
    def __init__(
        self, store: Store, source: Source, records: Records, standing: Collection[Failure]
    ) -> None:
        """`standing` are the failures that would only come again, unless their file has changed."""
        self._store, self._source, self._records = store, source, records
        self._standing = {(failure.path, failure.etag): failure for failure in standing}
        self._files = {file.path: file for file in source.files_under("", patient=False) or []}
        self.ownership = Ownership(store, source.location)
        self.failures: list[Failure] = []
        self.loaded = self.deleted = 0
        self._claimed: set[str] = set()  # by the units so far
        self._names_by_unit: defaultdict[str, list[str]] = defaultdict(list)
        for name, owned in self.ownership.owned.items():
            self._names_by_unit[owned.unit].append(name)

    def load(self) -> None:
        indexes: dict[str, Shards] = {}
        for path in index_paths(self._files):
            index = self._files.get(path, SourceFile(path))
            if shards := self._attempt(path, index.etag, partial(self._read_index, index)):
                indexes[path] = shards
        units = units_of(self._files, indexes)
        with self._source.reading_ahead(self._likely_fetches(units)) as open_file:
            reader = SourceReader(open_file, self._store)
            for unit in units:
                self._attempt(unit.path, self._etag(unit), partial(self._load_unit, unit, reader))
        self.failures += [Failure.of(f.path, "", f.error) for f in self._files.values() if f.error]
        self._records.keep_only([*indexes, *filter(is_archive, self._files)])

    def delete_gone(self) -> None:
        """An empty listing is more often a wrong mount or prefix than a wish to serve nothing."""
        if not self._files:
            return
        unlisted = tuple(file.path for file in self._files.values() if file.error)
        for path in self._names_by_unit:
            if (names := self._left_over(path)) and not path.startswith(unlisted):
                self._attempt(path, "", partial(self._delete, names))

    def _attempt[T](self, path: str, etag: str, work: Callable[[], T]) -> T | None:
        """A unit that fails keeps what it has, and holds up no other."""
        check_cancelled()
        failure = self._standing.get((path, etag))
        if failure is None:
            try:
                return work()
            except Cancelled:
                raise
            except Exception as error:
                failure = Failure.of(path, etag, error)
                if isinstance(error, NotNumeric):
                    failure = failure._replace(
                        cause="file" if path in self._names_by_unit else "skipped"
                    )
            if failure.code == Busy.code:  # if the source is down, do not wait for each file
                self._source.files_under("", patient=False)
        self.failures.append(failure)
        self._claimed.update(self._names_by_unit.get(path, ()))
        return None

    def _read_index(self, index: SourceFile) -> Shards:
        shards: Shards | None = self._records.contents(index.path, index.etag)
        if shards is None:
            shards, origin = SourceReader(self._source.open, self._store).index(index.path)
            self._records.save_contents(index.path, origin.etag, shards)
        return shards

    def _likely_fetches(self, units: list[Unit]) -> Iterator[SourceFile]:
        """The .npy files that are new or changed."""
        for path, name, files, _ in units:
            if npy_name(path) and (path, files[0].etag) not in self._standing:
                owned = self.ownership.owned.get(name)
                if (
                    owned.source.etag != files[0].etag
                    if owned
                    else not self._store.tensors.find(name)
                ):
                    yield files[0]

    def _load_unit(self, unit: Unit, reader: SourceReader) -> None:
        names: set[str] = set()
        stale = []
        for file in unit.files:
            if (current := self._names_if_current(unit, file)) is None:
                stale.append(file)
            else:
                names.update(current)
        if stale or self._left_over(unit.path, names):
            deletes: list[tuple[Entry, Precondition]] = []

            def loads() -> Generator[Load]:
                for file in stale:
                    yield from self._loads(unit, file, reader, names)
                deletes.extend(self.ownership.deletes(self._left_over(unit.path, names)))

            batch = Batch(deletes=deletes, expected_bytes=sum(file.size_bytes for file in stale))
            with closing(loads()) as staged:
                loaded = self._store.load_many(staged, batch)
            self._forget([entry.name for entry, _ in deletes])
            self.ownership.note(loaded)
            self.loaded += len(loaded)
        self._claimed |= names

    def _names_if_current(self, unit: Unit, file: SourceFile) -> list[str] | None:
        """None if the file has to be fetched."""
        members = [""]
        if not npy_name(unit.path):
            members = self._records.contents(file.path, self._version(unit, file.etag))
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
        for member in self._members(unit, file, reader):
            if isinstance(member, Skipped):
                logger.warning("preload skips %r in %r: %s", member.name, file.path, member.detail)
                continue
            assert member.source is not None
            held.append(member.name)
            names.add(name := unit.prefix + member.name)
            check_member_count(len(names), self._store.limits)
            etag = member.source.etag
            if name in self._claimed:
                logger.warning("preload skips %r in %r: an earlier file has it", name, file.path)
            elif vacancy := self.ownership.vacancy(name, file.path, etag):
                source = member.source._replace(
                    followed=self._source.location,
                    index_path=unit.path if unit.shards else None,
                    registered=vacancy.registered,
                )
                terms = Terms(vacancy.precondition, source, member.position, not vacancy.registered)
                yield Load(name, member.file, options_for(member, _REPLACING), terms)
        if not npy_name(unit.path):
            self._records.save_contents(file.path, self._version(unit, etag), held)

    def _members(self, unit: Unit, file: SourceFile, reader: SourceReader) -> Members:
        if unit.shards:
            yield from reader.shards(unit.shards, [file.path])
        elif not npy_name(unit.path):
            yield from reader.archive(file.path)
        else:
            for member in reader.npy(file.path, unit.prefix):
                if isinstance(member, Skipped):
                    raise NotNumeric(member.detail)
                yield member._replace(name="")

    def _left_over(self, path: str, kept: Collection[str] = ()) -> list[str]:
        """The tensors that this unit once wrote, and that no file has asked for."""
        names = self._names_by_unit.get(path, ())
        unclaimed = (name for name in names if name not in kept and name not in self._claimed)
        return [name for name in unclaimed if name in self.ownership.owned]

    def _delete(self, names: list[str]) -> None:
        self._store.load_many([], Batch(deletes=self.ownership.deletes(names)))
        self._forget(names)

    def _forget(self, deleted: list[str]) -> None:
        for name in deleted:
            del self.ownership.owned[name]
        self.deleted += len(deleted)

    def _etag(self, unit: Unit) -> str:
        if not unit.shards:
            return unit.files[0].etag
        return digest([self._version(unit, file.etag) for file in unit.files])

    def _version(self, unit: Unit, etag: str) -> str:
        """What a shard gives depends on its index too."""
        return f"{etag} {self._files[unit.path].etag}" if unit.shards else etag

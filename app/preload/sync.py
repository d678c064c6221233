"""One pass over the source: load what is new or changed, and delete what has gone."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import batched, groupby

from app.preload.outcome import Failure
from app.preload.records import Records
from app.preload.units import Unit, index_paths, units_of
from app.preload.writer import Writer
from app.sources.base import Source, SourceFile
from app.sources.members import SourceReader
from core.cancellation import check_cancelled
from core.errors import Busy, Cancelled, NotNumeric
from core.formats.checkpoint import Shards
from core.storage import Store

# A write waits for the disk several times, so small new files share one.
_SMALL_BYTES = 256 << 10
_FILES_A_WRITE = 256


class Sync:
    def __init__(
        self, store: Store, source: Source, records: Records, standing: Collection[Failure]
    ) -> None:
        """`standing` are the failures that would only come again, unless their file has changed."""
        self._store, self._source, self._records = store, source, records
        self._standing = {(failure.path, failure.etag): failure for failure in standing}
        self._files = {file.path: file for file in source.files_under("", patient=False) or []}
        self.writer = Writer(store, source.location, records)
        self.failures: list[Failure] = []

    def load(self) -> None:
        indexes: dict[str, Shards] = {}
        for path in index_paths(self._files):
            index = self._files.get(path, SourceFile(path))
            shards = self._attempt(path, index.etag, partial(self._read_index, index))
            if shards and path not in self._files:  # it came after the listing
                self.writer.keep(path)
            elif shards:
                indexes[path] = shards
        units = units_of(self._files, indexes)
        for are_small_and_new, run in groupby(units, self._is_small_and_new):
            for some in batched(run, _FILES_A_WRITE, strict=False):
                if not (are_small_and_new and len(some) > 1 and self._load_together(some)):
                    self._load_each(some)
        self.failures += [Failure.of(f.path, "", f.error) for f in self._files.values() if f.error]
        archives = (file.path for unit in units if not unit.is_npy for file in unit.files)
        self._records.keep_only([*indexes, *archives])

    def delete_gone(self) -> None:
        """An empty listing is more often a wrong mount or prefix than a wish to serve nothing."""
        if not self._files:
            return
        unlisted = tuple(file.path for file in self._files.values() if file.error)
        for path in self.writer.earlier_names:
            if (names := self.writer.left_over(path)) and not path.startswith(unlisted):
                self._attempt(path, "", partial(self.writer.delete, names))

    def _load_together(self, units: Sequence[Unit]) -> bool:
        try:
            with self._source.reading_ahead(unit.files[0] for unit in units) as open_file:
                self.writer.update(units, SourceReader(open_file, self._store))
        except Exception:  # one by one, each gets its own error
            return False
        return True

    def _load_each(self, units: Sequence[Unit]) -> None:
        likely = (unit.files[0] for unit in units if self._is_new(unit) or self._has_changed(unit))
        with self._source.reading_ahead(likely) as open_file:
            reader = SourceReader(open_file, self._store)
            for unit in units:
                self._attempt(unit.path, unit.etag, partial(self.writer.update, [unit], reader))

    def _attempt[T](self, path: str, etag: str, work: Callable[[], T]) -> T | None:
        """A unit that fails keeps what it has, and holds up no other."""
        check_cancelled()
        failure = self._standing.get((path, etag))
        if failure is None:
            try:
                return work()
            except Cancelled:
                raise
            except NotNumeric as error:
                had_numbers = path in self.writer.earlier_names
                failure = Failure.of(path, etag, error)
                failure = failure._replace(cause="file" if had_numbers else "skipped")
            except Exception as error:
                failure = Failure.of(path, etag, error)
            if failure.code == Busy.code:  # if the source is down, this ends the pass
                self._source.files_under("", patient=False)
        self.failures.append(failure)
        self.writer.keep(path)
        return None

    def _read_index(self, index: SourceFile) -> Shards:
        shards: Shards | None = self._records.contents(index.path, index.etag)
        if shards is None:
            shards, origin = SourceReader(self._source.open, self._store).index(index.path)
            self._records.save_contents(index.path, origin.etag, shards)
        return shards

    def _is_small_and_new(self, unit: Unit) -> bool:
        return self._is_new(unit) and unit.files[0].size_bytes <= _SMALL_BYTES

    def _is_new(self, unit: Unit) -> bool:
        if not self._may_load(unit) or unit.prefix in self.writer.ownership.owned:
            return False
        return self._store.catalog.find(unit.prefix) is None

    def _has_changed(self, unit: Unit) -> bool:
        owned = self.writer.ownership.owned.get(unit.prefix)
        if owned is None or owned.source.etag == unit.etag:
            return False
        return owned.source.path == unit.path and self._may_load(unit)

    def _may_load(self, unit: Unit) -> bool:
        """Whether it is a .npy file that is worth a try."""
        is_named_well = unit.is_npy and unit.path.isprintable()
        return is_named_well and (unit.path, unit.etag) not in self._standing

"""Which tensors exist: an SQLite database that all workers share."""

import json
import os
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Literal, NamedTuple

from core.cancellation import check_cancelled
from core.errors import Busy, Conflict, InUse
from core.provenance import SourceObject
from core.storage import disk
from core.storage.buffers.waiting import Timeout
from core.storage.entry import Entry, Row
from core.storage.schema import create_or_migrate

type Order = Literal["name", "loaded"]

_ENTRIES = "SELECT id, name, file, definition FROM tensors"
_ROWS = "SELECT id, name, file, definition, expires, source, source_version FROM tensors"
_LOCATIONS = "SELECT id, name, file, json_extract(definition, '$.size') FROM tensors"
_UNDER = "name >= :prefix AND name < :prefix || char(0x10FFFF)"  # which is in no name
_UNDER_AND_AFTER = (
    "name >= max(:prefix, :after) AND name != :after AND name < :prefix || char(0x10FFFF)"
)
_AMONG = "id IN (SELECT value FROM json_each(?))"
_BATCH_BYTES = 1 << 20  # of definitions: one with per-axis scales can be megabytes


class Overtaken(Conflict):
    """Another request registered or deleted the tensor first. Starting over may succeed."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name} was deleted or registered anew meanwhile; send the request again")


class Listed(NamedTuple):
    id: int
    name: str
    position: int
    definition_bytes: int


class Location(NamedTuple):
    """Enough to find a tensor's trailer."""

    id: int
    name: str
    file: str
    size_bytes: int


class Change(NamedTuple):
    """One transaction. A row in `put` is added if its entry has no id yet, and else updated."""

    put: Iterable[Row] = ()
    drop: Sequence[Entry] = ()
    write: int | None = None  # records the commit of this write
    whole_prefix: str | None = None  # it comes to hold just `put`, in that order
    expired_by: float | None = None  # go ahead only if all of `drop` have expired by then


class Catalog:
    """Two connections, so that a look-up never waits behind a commit or a long scan."""

    def __init__(self, path: str, lock_seconds: float, timeout: Callable[[], Timeout]) -> None:
        if not os.path.exists(path):
            disk.create_file(path)  # SQLite gives its log the same private mode
        self._folder, self._timeout = os.path.dirname(path), timeout
        self._writer, self._writing = _connect(path, lock_seconds), threading.Lock()
        self._next_to_write = threading.Lock()
        try:
            with self._sole_writer() as db:
                create_or_migrate(db)
        except BaseException:
            self._writer.close()
            raise
        self._reader, self._reading = _connect(path, lock_seconds), threading.Lock()

    def close(self) -> None:
        with self._reading, self._writing:
            self._reader.close()
            self._writer.close()

    def find(self, name: str) -> Entry | None:
        rows = self._look_up(f"{_ENTRIES} WHERE name = ?", (name,))
        return Entry.from_row(*rows[0]) if rows else None

    def has(self, id: int) -> bool:
        return bool(self._look_up("SELECT 1 FROM tensors WHERE id = ?", (id,)))

    def row_of(self, entry: Entry) -> Row:
        query = "SELECT expires, source, source_version FROM tensors WHERE id = ?"
        rows = self._look_up(query, (entry.id,))
        return _row(entry, *rows[0]) if rows else Row(entry)

    def expiry(self, entry: Entry, own: float | None) -> float | None:
        """A sub-tensor goes at its `own` moment, or with the first of its parents to expire."""
        if entry.parent is None:
            return own
        query = """WITH RECURSIVE line(id) AS (
                VALUES (?) UNION SELECT parent FROM tensors JOIN line USING (id)
            ) SELECT min(expires) FROM tensors WHERE id IN line"""
        expires: float | None = self._look_up(query, (entry.id,))[0][0]
        return expires

    def with_ids(self, ids: Sequence[int]) -> list[Entry]:
        rows = self._look_up(f"{_ENTRIES} WHERE {_AMONG}", (json.dumps(ids),))
        return [Entry.from_row(*row) for row in rows]

    def deleted(self, ids: Sequence[int]) -> set[int]:
        """Asks for the missing ids, which are few: sqlite3 waits for the GIL after each row."""
        query = "SELECT value FROM json_each(?) WHERE value NOT IN (SELECT id FROM tensors)"
        return {id for (id,) in self._look_up(query, (json.dumps(ids),))}

    def listing(
        self, prefix: str, order: Order, after: str | int = "", limit: int = -1
    ) -> list[Listed]:
        """The tensors under a prefix at one moment, after this name or position."""
        if order == "name":
            where = f"{_UNDER_AND_AFTER} ORDER BY name"
        else:
            where, after = f"{_UNDER} AND position > :after ORDER BY position", after or 0
        query = f"SELECT id, name, position, length(definition) FROM tensors WHERE {where}"
        given = {"prefix": prefix, "after": after, "limit": limit}
        return list(map(Listed._make, self._scan(f"{query} LIMIT :limit", given)))

    def buffer_bytes(self, prefix: str) -> int:
        query = f"SELECT total(own_bytes) FROM tensors WHERE {_UNDER}"
        return int(self._scan(query, {"prefix": prefix})[0][0])

    def with_source(self) -> list[Listed]:
        """The tensors whose last whole load was from a source."""
        query = "SELECT id, name, position, length(definition) FROM tensors WHERE source NOT NULL"
        return list(map(Listed._make, self._scan(query)))

    def rows(self, listing: Iterable[Listed]) -> Iterator[Row]:
        """Those that still exist, in the same order, with few in memory at a time."""
        for ids in _batches(listing):
            found = self._look_up(f"{_ROWS} WHERE {_AMONG}", (json.dumps(ids),))
            by_id = {row[0]: row for row in found}
            for row in filter(None, map(by_id.get, ids)):
                yield _row(Entry.from_row(*row[:4]), *row[4:])

    def deletable_ids(self, prefix: str) -> list[int]:
        """The tensors under a prefix, each sub-tensor before its parent."""
        ids = f"SELECT id FROM tensors WHERE {_UNDER}"
        outsiders = f"""SELECT (SELECT name FROM tensors WHERE id = child.parent), name
            FROM tensors child WHERE parent IN ({ids}) AND NOT ({_UNDER}) LIMIT 1"""
        for parent, child in self._scan(outsiders, {"prefix": prefix}):
            raise _in_use(parent, child)
        return [id for (id,) in self._scan(f"{ids} ORDER BY id DESC", {"prefix": prefix})]

    def expired_ids(self, now: float) -> list[int]:
        return [id for (id,) in self._look_up("SELECT id FROM tensors WHERE expires <= ?", (now,))]

    def with_sub_tensors(self, ids: Sequence[int]) -> list[Entry]:
        query = f"""WITH RECURSIVE family(member) AS (
                SELECT value FROM json_each(?)
                UNION SELECT id FROM tensors JOIN family ON parent = member
            ) {_ENTRIES} WHERE id IN family ORDER BY id"""
        return [Entry.from_row(*row) for row in self._look_up(query, (json.dumps(ids),))]

    def files_starting(self, start: str) -> set[str]:
        rows = self._scan("SELECT file FROM tensors WHERE file GLOB ? || '*'", (start,))
        return {file for (file,) in rows}

    def buffers(self) -> list[tuple[str, int, int]]:
        """Each buffer's file and size, and how many tensors lie in it."""
        return self._scan("SELECT file, max(own_bytes), count(*) FROM tensors GROUP BY file")

    def location(self, name: str) -> Location | None:
        rows = self._look_up(f"{_LOCATIONS} WHERE name = ?", (name,))
        return Location(*rows[0]) if rows else None

    def locations_under(self, prefix: str, after: str, limit: int) -> list[Location]:
        query = f"{_LOCATIONS} WHERE {_UNDER_AND_AFTER} ORDER BY name LIMIT :limit"
        rows = self._look_up(query, {"prefix": prefix, "after": after, "limit": limit})
        return list(map(Location._make, rows))

    def locations_after(self, id: int, limit: int) -> list[Location]:
        """Ids only rise, so these are the tensors that were registered since that one."""
        rows = self._look_up(f"{_LOCATIONS} WHERE id > ? ORDER BY id LIMIT ?", (id, limit))
        return list(map(Location._make, rows))

    def newest_id(self) -> int:
        return int(self._look_up("SELECT coalesce(max(id), 0) FROM tensors")[0][0])

    def newest_file(self) -> str | None:
        rows = self._look_up("SELECT file FROM tensors ORDER BY id DESC LIMIT 1")
        return rows[0][0] if rows else None

    def totals(self) -> tuple[int, int, int]:
        """How many tensors there are, their buffers' bytes, and a count of changes."""
        tensors, buffer_bytes, changes = self._look_up("SELECT * FROM totals")[0]
        return tensors, buffer_bytes, changes

    def change(self, change: Change) -> list[int]:
        """All of it or none. Gives the id of each row that was put."""
        with self._transaction() as db:
            if change.expired_by is not None:
                _check_expired(db, change.drop, change.expired_by)
            (last,) = db.execute("SELECT coalesce(max(position), 0) FROM tensors").fetchone()
            positions = {}  # a tensor that replaces another takes its place
            for entry in sorted(change.drop, key=lambda entry: -entry.id):
                positions[entry.name] = _delete(db, entry)
            ids, added = [], 0
            growth = -sum(map(_own_bytes, change.drop))
            reorders = change.whole_prefix is not None
            for position, row in enumerate(change.put, last + 1):
                if row.entry.id:
                    ids.append(_update(db, row, position if reorders else None))
                    continue
                if not reorders:
                    position = positions.get(row.entry.name, position)
                ids.append(_insert(db, row, position))
                added, growth = added + 1, growth + _own_bytes(row.entry)
            if change.whole_prefix is not None:
                _check_no_other(db, change.whole_prefix, last)
            if change.write is not None:
                db.execute("INSERT INTO commits VALUES (?)", (change.write,))
            db.execute(
                "UPDATE totals SET tensors = tensors + ?, bytes = bytes + ?, changes = changes + 1",
                (added - len(change.drop), growth),
            )
            check_cancelled()  # last of all: the wait for the catalog may have been long
        return ids

    def set_expiry(self, entry: Entry, expires: float) -> None:
        with self._transaction() as db:
            query = "UPDATE tensors SET expires = ? WHERE id = ?"
            if not db.execute(query, (expires, entry.id)).rowcount:
                raise Overtaken(entry.name)
            check_cancelled()

    def has_commit(self, write: int) -> bool:
        return bool(self._look_up("SELECT 1 FROM commits WHERE write = ?", (write,)))

    def forget_commit(self, write: int) -> None:
        """A row that stays does no harm, so a full disk need not hold the write up."""
        with suppress(sqlite3.Error, OSError, Busy), self._transaction() as db:
            db.execute("DELETE FROM commits WHERE write = ?", (write,))

    def fence(self) -> None:
        """Overwrite a commit that reached SQLite's log but was never published.

        A later crash would otherwise bring it to life, after we had cleared its files away.
        """
        try:
            with self._transaction() as db:
                db.execute("UPDATE totals SET changes = changes + 1")
        except sqlite3.Error as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_FULL:  # then there was none to overwrite
                raise

    def shrink_log(self) -> None:
        with suppress(sqlite3.Error, Busy), self._sole_writer() as db:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def _look_up(self, query: str, parameters: Any = ()) -> list[Any]:
        with self._reading:
            return self._reader.execute(query, parameters).fetchall()

    def _scan(self, query: str, parameters: Any = ()) -> list[Any]:
        with self._writing:
            return self._writer.execute(query, parameters).fetchall()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._sole_writer() as db, db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    @contextmanager
    def _sole_writer(self) -> Iterator[sqlite3.Connection]:
        """SQLite before 3.51.3 can lose a commit that meets another process's checkpoint.

        Checkpoints run inside commits, so one lock around both keeps them apart.
        """
        timeout = self._timeout()
        with self._next_to_write:  # not `_writing`, or scans would wait for other processes too
            folder = os.open(self._folder, os.O_RDONLY)
            try:
                while not disk.try_flock(folder):
                    timeout.pause("the catalog")
                with self._writing:
                    yield self._writer
            finally:
                os.close(folder)


def _connect(path: str, lock_seconds: float) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=lock_seconds, isolation_level=None, check_same_thread=False)
    db.executescript("""
        PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;
        PRAGMA wal_autocheckpoint = 64; PRAGMA journal_size_limit = 524288;
        PRAGMA temp_store = MEMORY;
    """)
    return db


def _row(entry: Entry, expires: float | None, source: str | None, version: int | None) -> Row:
    return Row(entry, expires, SourceObject(**json.loads(source)) if source else None, version)


def _columns(row: Row) -> tuple[float | None, str | None, int | None]:
    return row.expires, row.source and json.dumps(row.source._asdict()), row.source_version


def _batches(listing: Iterable[Listed]) -> Iterator[list[int]]:
    ids: list[int] = []
    batch_bytes = 0
    for listed in listing:
        ids.append(listed.id)
        batch_bytes += listed.definition_bytes + 1024  # its objects take more than its text
        if batch_bytes >= _BATCH_BYTES:
            yield ids
            ids, batch_bytes = [], 0
    yield ids


def _insert(db: sqlite3.Connection, row: Row, position: int) -> int:
    entry = row.entry
    parent = entry.parent and entry.parent.id
    fixed = entry.name, entry.file, entry.to_json(), parent, _own_bytes(entry)
    query = "INSERT INTO tensors VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
    try:
        return db.execute(query, (*fixed, position, *_columns(row))).lastrowid or 0
    except sqlite3.IntegrityError:  # the name is taken, or the parent is gone
        raise Overtaken(entry.name) from None


def _update(db: sqlite3.Connection, row: Row, position: int | None) -> int:
    query = """UPDATE tensors SET position = coalesce(?, position),
        expires = ?, source = ?, source_version = ? WHERE id = ?"""
    if not db.execute(query, (position, *_columns(row), row.entry.id)).rowcount:
        raise Overtaken(row.entry.name)
    return row.entry.id


def _delete(db: sqlite3.Connection, entry: Entry) -> int:
    """Gives the position that it had."""
    for (child,) in db.execute("SELECT name FROM tensors WHERE parent = ?", (entry.id,)):
        raise _in_use(entry.name, child)
    rows = db.execute("DELETE FROM tensors WHERE id = ? RETURNING position", (entry.id,)).fetchall()
    if not rows:
        raise Overtaken(entry.name)
    return int(rows[0][0])


def _check_expired(db: sqlite3.Connection, entries: Sequence[Entry], moment: float) -> None:
    query, ids = "SELECT 1 FROM tensors WHERE id = ? AND expires <= ?", {e.id for e in entries}
    for entry in entries:
        goes_with_parent = entry.parent is not None and entry.parent.id in ids
        if not (goes_with_parent or db.execute(query, (entry.id, moment)).fetchall()):
            raise Overtaken(entry.name)


def _check_no_other(db: sqlite3.Connection, prefix: str, last_old_position: int) -> None:
    query = f"SELECT name FROM tensors WHERE {_UNDER} AND position <= :last LIMIT 1"
    for (name,) in db.execute(query, {"prefix": prefix, "last": last_old_position}).fetchall():
        raise Overtaken(name)


def _own_bytes(entry: Entry) -> int:
    return 0 if entry.parent else entry.info.size_bytes


def _in_use(parent: str, child: str) -> InUse:
    return InUse(f"{parent} holds the sub-tensor {child}; delete its sub-tensors first")

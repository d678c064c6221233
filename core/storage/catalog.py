"""Which tensors exist: an SQLite database that all workers share."""

import json
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any
from urllib.parse import quote

from core.errors import Conflict, InUse, UnusableFolder
from core.storage import disk
from core.storage.entry import Entry

FORMAT_VERSION = 1

_SCHEMA = f"""
BEGIN;
CREATE TABLE tensors (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    file TEXT NOT NULL,
    definition TEXT NOT NULL,
    parent INTEGER REFERENCES tensors,
    own_bytes INTEGER NOT NULL
);
CREATE INDEX sub_tensors ON tensors (parent) WHERE parent IS NOT NULL;
CREATE TABLE commits (write INTEGER PRIMARY KEY);
CREATE TABLE totals (tensors INTEGER NOT NULL, bytes INTEGER NOT NULL, changes INTEGER NOT NULL);
INSERT INTO totals VALUES (0, 0, 0);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_ENTRIES = "SELECT id, name, file, definition FROM tensors"
_UNDER = "name >= :prefix AND name < :prefix || char(0x10FFFF)"  # which is in no name


class Overtaken(Conflict):
    """Another request registered or deleted the tensor first. Starting over may succeed."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name} was deleted or registered anew meanwhile; send the request again")


def check_format(path: str) -> None:
    """Refuse a catalog that this release does not know, before anything in its folder changes."""
    if not os.path.exists(path):
        return
    # Closing a read-write connection would fold a log into the file; a read-only one makes a log.
    mode = "ro" if os.path.exists(path + "-wal") else "rw"
    try:
        with closing(sqlite3.connect(f"file:{quote(path)}?mode={mode}", uri=True)) as db:
            (version,) = db.execute("PRAGMA user_version").fetchone()
    except sqlite3.Error as error:
        raise disk.shortage(error) or UnusableFolder(f"{path} cannot be read: {error}") from None
    if version > FORMAT_VERSION:
        raise UnusableFolder(
            f"{os.path.dirname(path)} has format version {version}, newer than this release's "
            f"{FORMAT_VERSION}; upgrade tensorside, or choose another folder"
        )


class Catalog:
    """Two connections, so that a look-up never waits behind a commit or a long scan."""

    def __init__(self, path: str, lock_seconds: float) -> None:
        if not os.path.exists(path):
            disk.create_file(path)  # SQLite gives its log the same private mode
        self._writer, self._writing = _connect(path, lock_seconds), threading.Lock()
        if not self._scan("PRAGMA user_version")[0][0]:
            self._writer.executescript(_SCHEMA)
        self._reader, self._reading = _connect(path, lock_seconds), threading.Lock()

    def close(self) -> None:
        with self._reading, self._writing:
            self._reader.close()
            self._writer.close()

    def find(self, name: str) -> Entry | None:
        rows = self._look_up("SELECT id, file, definition FROM tensors WHERE name = ?", (name,))
        return Entry.from_row(rows[0][0], name, *rows[0][1:]) if rows else None

    def has(self, id: int) -> bool:
        return bool(self._look_up("SELECT 1 FROM tensors WHERE id = ?", (id,)))

    def with_ids(self, ids: Sequence[int]) -> list[Entry]:
        query = f"{_ENTRIES} WHERE id IN (SELECT value FROM json_each(?))"
        return [Entry.from_row(*row) for row in self._look_up(query, (json.dumps(ids),))]

    def deleted(self, ids: Sequence[int]) -> set[int]:
        """Asks for the missing ids, which are few: sqlite3 waits for the GIL after each row."""
        query = "SELECT value FROM json_each(?) WHERE value NOT IN (SELECT id FROM tensors)"
        return {id for (id,) in self._look_up(query, (json.dumps(ids),))}

    def page(self, prefix: str, after: str, limit: int) -> list[Entry]:
        query = f"""{_ENTRIES} WHERE name >= max(:prefix, :after) AND name != :after
            AND name < :prefix || char(0x10FFFF) ORDER BY name LIMIT :limit"""
        rows = self._look_up(query, {"prefix": prefix, "after": after, "limit": limit})
        return [Entry.from_row(*row) for row in rows]

    def deletable_ids(self, prefix: str) -> list[int]:
        """The tensors under a prefix, each sub-tensor before its parent."""
        ids = f"SELECT id FROM tensors WHERE {_UNDER}"
        outsiders = f"""SELECT (SELECT name FROM tensors WHERE id = child.parent), name
            FROM tensors child WHERE parent IN ({ids}) AND NOT ({_UNDER}) LIMIT 1"""
        for parent, child in self._scan(outsiders, {"prefix": prefix}):
            raise _in_use(parent, child)
        return [id for (id,) in self._scan(f"{ids} ORDER BY id DESC", {"prefix": prefix})]

    def files_starting(self, start: str) -> set[str]:
        rows = self._scan("SELECT file FROM tensors WHERE file GLOB ? || '*'", (start,))
        return {file for (file,) in rows}

    def totals(self) -> tuple[int, int, int]:
        """How many tensors there are, their buffers' bytes, and a count of changes."""
        tensors, buffer_bytes, changes = self._look_up("SELECT * FROM totals")[0]
        return tensors, buffer_bytes, changes

    def change(
        self, add: Sequence[Entry], drop: Sequence[Entry] = (), commit: int | None = None
    ) -> list[int]:
        """Drop, add and record a write's commit, all or none. Gives the new ids."""
        with self._transaction() as db:
            for entry in sorted(drop, key=lambda entry: -entry.id):
                for (child,) in db.execute(
                    "SELECT name FROM tensors WHERE parent = ?", (entry.id,)
                ):
                    raise _in_use(entry.name, child)
                if not db.execute("DELETE FROM tensors WHERE id = ?", (entry.id,)).rowcount:
                    raise Overtaken(entry.name)
            ids = [_insert(db, entry) for entry in add]
            if commit is not None:
                db.execute("INSERT INTO commits VALUES (?)", (commit,))
            growth = sum(map(_own_bytes, add)) - sum(map(_own_bytes, drop))
            db.execute(
                "UPDATE totals SET tensors = tensors + ?, bytes = bytes + ?, changes = changes + 1",
                (len(add) - len(drop), growth),
            )
        return ids

    def has_commit(self, write: int) -> bool:
        return bool(self._look_up("SELECT 1 FROM commits WHERE write = ?", (write,)))

    def forget_commit(self, write: int) -> None:
        """A row that stays does no harm, so a full disk need not hold the write up."""
        with suppress(sqlite3.Error), self._transaction() as db:
            db.execute("DELETE FROM commits WHERE write = ?", (write,))

    def fence(self) -> None:
        """Overwrite a commit that reached SQLite's log but was never published.

        A later crash would otherwise bring it to life, after we had cleared its files away.
        """
        try:
            self.change([])
        except sqlite3.Error as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_FULL:  # then there was none to overwrite
                raise

    def shrink_log(self) -> None:
        with suppress(sqlite3.Error):
            self._scan("PRAGMA wal_checkpoint(TRUNCATE)")

    def _look_up(self, query: str, parameters: Any = ()) -> list[Any]:
        with self._reading:
            return self._reader.execute(query, parameters).fetchall()

    def _scan(self, query: str, parameters: Any = ()) -> list[Any]:
        with self._writing:
            return self._writer.execute(query, parameters).fetchall()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._writing, self._writer as db:
            db.execute("BEGIN IMMEDIATE")
            yield db


def _connect(path: str, lock_seconds: float) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=lock_seconds, isolation_level=None, check_same_thread=False)
    db.executescript("""
        PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;
        PRAGMA wal_autocheckpoint = 64; PRAGMA journal_size_limit = 524288;
        PRAGMA temp_store = MEMORY;
    """)
    return db


def _insert(db: sqlite3.Connection, entry: Entry) -> int:
    parent = entry.parent and entry.parent.id
    row = entry.name, entry.file, entry.to_json(), parent, _own_bytes(entry)
    try:
        return db.execute("INSERT INTO tensors VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid or 0
    except sqlite3.IntegrityError:  # the name is taken, or the parent is gone
        raise Overtaken(entry.name) from None


def _own_bytes(entry: Entry) -> int:
    return 0 if entry.parent else entry.info.size_bytes


def _in_use(parent: str, child: str) -> InUse:
    return InUse(f"{parent} holds the sub-tensor {child}; delete its sub-tensors first")

"""The catalog's tables, and the migration from each earlier format."""

import json
import os
import sqlite3
from contextlib import closing
from urllib.parse import quote

from core.errors import UnusableFolder
from core.quantization import Quantization
from core.storage import disk

FORMAT_VERSION = 2

_TABLES = """
CREATE TABLE tensors (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    file TEXT NOT NULL,
    definition TEXT NOT NULL,
    parent INTEGER REFERENCES tensors,
    own_bytes INTEGER NOT NULL,
    position INTEGER,
    expires REAL,
    source TEXT,
    source_version INTEGER
);
CREATE INDEX sub_tensors ON tensors (parent) WHERE parent IS NOT NULL;
CREATE TABLE commits (write INTEGER PRIMARY KEY);
CREATE TABLE totals (tensors INTEGER NOT NULL, bytes INTEGER NOT NULL, changes INTEGER NOT NULL);
INSERT INTO totals VALUES (0, 0, 0);
"""
_FROM_FORMAT_1 = """
ALTER TABLE tensors ADD COLUMN position INTEGER;
ALTER TABLE tensors ADD COLUMN expires REAL;
ALTER TABLE tensors ADD COLUMN source TEXT;
ALTER TABLE tensors ADD COLUMN source_version INTEGER;
UPDATE tensors SET position = id, definition = keyed(definition);
"""
_INDEXES = """
CREATE INDEX in_order ON tensors (position);
CREATE INDEX expiring ON tensors (expires) WHERE expires IS NOT NULL;
"""
_FORMAT_1_FIELDS = "dtype shape strides offset size layout quantization padding parent read_only"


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


def create_or_migrate(db: sqlite3.Connection) -> None:
    """In one transaction. Format 1's journals are valid as they are, so recovery finishes them."""
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version == FORMAT_VERSION:
        return
    db.create_function("keyed", 1, _keyed)
    tables = _FROM_FORMAT_1 if version == 1 else _TABLES
    with db:
        db.executescript(f"BEGIN; {tables} {_INDEXES} PRAGMA user_version = {FORMAT_VERSION};")


def _keyed(definition: str) -> str:
    """Format 1 kept a definition as a list."""
    fields = dict(zip(_FORMAT_1_FIELDS.split(), json.loads(definition), strict=True))
    if fields["quantization"]:
        fields["quantization"] = Quantization(*fields["quantization"]).to_fields()
    if fields["parent"]:
        fields["parent"] = dict(zip(["id", "name", "origin"], fields["parent"], strict=True))
    return json.dumps({key: value for key, value in fields.items() if value is not None})

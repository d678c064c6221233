"""What a preload keeps in the data folder, for other workers and for the next start.

    preload/<digest of the source's location>/
        outcome-1.json   how the last pass went
        <digest>.json    what one archive or index holds, so that it need not be fetched to know

The catalog alone says which tensors the source wrote. Losing these files costs only a fetch.
"""

import hashlib
import json
import logging
import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from core.storage import disk

_OUTCOME = "outcome-1.json"  # raise the number when the fields change

logger = logging.getLogger("tensorside")


class Records:
    def __init__(self, data_folder: str, location: str) -> None:
        self._folder = Path(data_folder, "preload", digest(location))

    def locked(self) -> AbstractContextManager[None]:
        """Only its holder writes."""
        self._folder.parent.mkdir(0o700, exist_ok=True)
        self._folder.mkdir(0o700, exist_ok=True)
        return disk.locked(str(self._folder))

    def outcome(self) -> Any:
        return self._read(_OUTCOME)

    def save_outcome(self, fields: object) -> None:
        self._write(_OUTCOME, fields)

    def contents(self, path: str, version: str) -> Any:
        """None if that version of the file has not been read."""
        record = self._read(_file_for(path))
        return record["contents"] if record and record["version"] == version else None

    def save_contents(self, path: str, version: str, contents: object) -> None:
        self._write(_file_for(path), {"version": version, "contents": contents})

    def keep_only(self, paths: Iterable[str]) -> None:
        for file in set(os.listdir(self._folder)) - {_OUTCOME, *map(_file_for, paths)}:
            (self._folder / file).unlink()

    def _read(self, file: str) -> Any:
        with suppress(OSError, ValueError):  # a power cut may have left it empty
            return json.loads((self._folder / file).read_bytes())
        return None

    def _write(self, file: str, value: object) -> None:
        partial = self._folder / "partial"
        try:
            partial.write_text(json.dumps(value))
            partial.replace(self._folder / file)
        except OSError as error:
            logger.warning("the preload's record %s cannot be written: %s", file, error)


def digest(value: object) -> str:
    return hashlib.blake2b(json.dumps(value).encode(), digest_size=16).hexdigest()


def _file_for(path: str) -> str:
    return f"{digest(path)}.json"

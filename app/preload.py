"""`--preload`: load all of the source at start, once for all workers, over nothing written."""

import logging
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from app.sources.base import Source, is_npy
from core.errors import Damaged, NotFound, TensorError, quoted
from core.formats.member import Member, Members, Skipped, npy_member
from core.loader import LoadOptions
from core.operations.archives import load_members
from core.precondition import Precondition
from core.storage import Store, disk
from core.storage.writes.loading import Batch, Terms

_RETRY_SECONDS = 5
_ARCHIVES = (".npz", ".safetensors")

logger = logging.getLogger("tensorside")


class Preload:
    def __init__(self, store: Store, source: Source | None, run_id: str | None) -> None:
        self._store, self._source = store, source
        self._run_id = run_id or os.urandom(8).hex()
        self._marker = Path(store.folder.path, "preloaded")  # names the run that has finished
        self._done = source is None

    @property
    def done(self) -> bool:
        with suppress(FileNotFoundError):
            self._done = self._done or self._marker.read_text() == self._run_id
        return self._done

    def run(self, stopping: threading.Event) -> None:
        """Keep trying: a bucket may come up after us, and a bad file may be mended."""
        while self._source is not None and not self.done:
            try:
                disk.open_file(str(self._marker), os.O_RDWR | os.O_CREAT)
                with disk.locked(str(self._marker)):
                    if not self.done:
                        self._load_all(self._source)
                        self._marker.write_text(self._run_id)
                    self._done = True
            except Exception as error:
                expected = isinstance(error, TensorError | OSError)
                logger.error(
                    "preload failed, and will be tried again: %s", error, exc_info=not expected
                )
                if stopping.wait(_RETRY_SECONDS):
                    return

    def _load_all(self, source: Source) -> None:
        count = 0
        for file in source.files_under("") or []:
            if (
                self._is_written(file.removesuffix(".npy"))
                if is_npy(file)
                else not file.endswith(_ARCHIVES)
            ):
                continue
            prefix = "" if is_npy(file) else file.rpartition(".")[0] + "/"
            try:
                with closing(self._members(source, file)) as members:
                    unwritten = self._unwritten(members, prefix)
                    result = load_members(
                        self._store,
                        unwritten,
                        prefix,
                        LoadOptions(),
                        Batch(),
                        Terms(Precondition(version=0)),
                    )
            except TensorError as error:
                raise TensorError(f"{quoted(file, 300)}: {error}") from None
            count += len(result.loaded)
            for name, detail in result.skipped:
                logger.warning("preload passed over %s: %s", quoted(prefix + name, 300), detail)
        logger.info("preloaded %d tensors", count)

    def _members(self, source: Source, file: str) -> Members:
        if is_npy(file):
            with source.open(file) as stream:
                yield npy_member(file.removesuffix(".npy"), stream, self._store.limits)
        else:
            yield from source.members(self._store, file)

    def _unwritten(
        self, members: Iterable[Member | Skipped], prefix: str
    ) -> Iterator[Member | Skipped]:
        return (
            m for m in members if isinstance(m, Skipped) or not self._is_written(prefix + m.name)
        )

    def _is_written(self, name: str) -> bool:
        try:
            return bool(self._store.describe(name).version)
        except NotFound:
            return False
        except Damaged:
            return True  # its reads say so; the other tensors should still become ready

"""A folder as a source. Symbolic links work as long as they stay inside it."""

import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from app.sources.base import (
    Opened,
    Source,
    SourceFile,
    as_folder,
    changed,
    is_hidden,
    missing,
    parts_of,
)
from core.errors import Forbidden, InvalidRequest, TensorError, quoted
from core.formats.stream import Stream
from core.provenance import SourceObject
from core.storage import disk


class FolderSource(Source):
    """The folder itself may be a link, and be pointed elsewhere while the service runs."""

    def __init__(self, folder: str) -> None:
        self.location = os.path.abspath(os.path.expanduser(folder))
        if not os.path.isdir(self.location):
            raise InvalidRequest(f"--source {folder} is neither a folder nor an s3:// prefix")

    @contextmanager
    def open(self, path: str) -> Iterator[Opened]:
        key, root = "/".join(parts_of(path)), self._root()
        with _explained(path):
            # O_PATH opens no pipe or device, and pins the file against a link swapped meanwhile.
            pinned = disk.open_file(_resolve(root, key), os.O_PATH)
            handle, status = f"/proc/self/fd/{pinned}", os.fstat(pinned)
            _check_inside(root, key, os.readlink(handle))
            if not stat.S_ISREG(status.st_mode):
                raise InvalidRequest(
                    f"source={quoted(path)} is not a file", "folders are for {load_archive}"
                )
            file = io.FileIO(handle)
        with file:
            stream = Stream(_Version(key, file, status), status.st_size)
            yield Opened(stream, SourceObject(key, _etag(status)))

    def files_under(self, path: str, *, patient: bool = True) -> list[SourceFile] | None:
        folder, root = as_folder(path), self._root()
        if folder and not os.path.isdir(_resolve(root, folder)):
            return None
        return _walk(root, folder, frozenset())

    def _root(self) -> str:
        return os.path.join(os.path.realpath(self.location), "")


class _Version:
    """A file that is rewritten in place could give half of each version."""

    def __init__(self, path: str, file: io.FileIO, status: os.stat_result) -> None:
        self._path, self._file, self._opened = path, file, status
        self._left = status.st_size

    def readinto(self, buffer: memoryview, /) -> int:
        count = self._file.readinto(buffer) or 0
        self._left -= count
        if self._left <= 0 or not count:
            now, then = os.fstat(self._file.fileno()), self._opened
            if (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns):
                raise changed(self._path)
        return count


def _walk(root: str, folder: str, ancestors: frozenset[str]) -> list[SourceFile]:
    if (resolved := _resolve(root, folder)) in ancestors:
        return []
    with _explained(folder or root):
        entries = list(os.scandir(resolved))
    files = []
    for entry in entries:
        path = folder + entry.name
        if not _is_folder(entry):
            files.append(_listed(root, path, entry))
        elif not is_hidden(entry.name):
            try:
                files += _walk(root, f"{path}/", ancestors | {resolved})
            except TensorError as error:
                files.append(SourceFile(f"{path}/", error=error))
    return files


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def _listed(root: str, path: str, entry: os.DirEntry[str]) -> SourceFile:
    try:
        status = os.stat(_resolve(root, path)) if entry.is_symlink() else entry.stat()
    except OSError, Forbidden:  # opening it will say why
        return SourceFile(path)
    return SourceFile(path, _etag(status), status.st_size)


def _etag(status: os.stat_result) -> str:
    """Copying tools can keep the time of modification, but not that of the last change."""
    return f"{status.st_size:x}-{status.st_mtime_ns:x}-{status.st_ctime_ns:x}"


def _resolve(root: str, path: str) -> str:
    return _check_inside(root, path, os.path.realpath(root + path))


def _check_inside(root: str, path: str, resolved: str) -> str:
    if f"{resolved}/".startswith(root):
        return resolved
    raise Forbidden(
        f"{quoted(path, 300)} is behind a link that leads outside the service's --source; put the "
        "file itself there. For a model in Hugging Face's cache, use hf download --local-dir"
    )


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise Forbidden(f"the service's user may not read {quoted(path, 300)}") from None
    except OSError as error:
        raise disk.shortage(error) or missing(path) from None

"""A folder as a source. Symbolic links work as long as they stay inside it."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from app.sources.base import Source, is_hidden, missing, outside, parts_of
from core.errors import Forbidden, InvalidRequest, quoted
from core.formats.stream import Stream
from core.storage import disk


class FolderSource(Source):
    def __init__(self, folder: str) -> None:
        self._root = Path(folder).expanduser().resolve()
        if not self._root.is_dir():
            raise InvalidRequest(f"--source {folder} is neither a folder nor an s3:// prefix")

    @contextmanager
    def open(self, path: str) -> Iterator[Stream]:
        with _explained(path):
            # O_PATH opens no pipe or device, and pins the file against a link swapped meanwhile.
            pinned = disk.open_file(self._resolve(path), os.O_PATH)
            handle, status = f"/proc/self/fd/{pinned}", os.fstat(pinned)
            if not Path(os.readlink(handle)).is_relative_to(self._root):
                raise outside(path)
            if not stat.S_ISREG(status.st_mode):
                raise InvalidRequest(
                    f"source={quoted(path)} is not a file; POST /v1/load takes folders"
                )
            file = open(handle, "rb", buffering=0)  # noqa: SIM115
        with file:
            yield Stream(file, status.st_size)

    def files_under(self, path: str) -> list[str] | None:
        if not os.path.isdir(self._resolve(path)):
            return None
        with _explained(path):
            return sorted(self._walk("/".join(parts_of(path)) or ".", set()))

    def _walk(self, path: str, ancestors: set[str]) -> Iterator[str]:
        if (folder := self._resolve(path)) in ancestors:
            return
        for entry in list(os.scandir(folder)):
            if not entry.is_dir():
                yield entry.name
            elif not is_hidden(entry.name):
                inner = self._walk(f"{path}/{entry.name}", ancestors | {folder})
                yield from (f"{entry.name}/{file}" for file in inner)

    def _resolve(self, path: str) -> str:
        resolved = os.path.realpath(self._root.joinpath(*parts_of(path)))
        if not Path(resolved).is_relative_to(self._root):
            raise outside(path)
        return resolved


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise Forbidden(f"the service's user may not read source={quoted(path)}") from None
    except OSError as error:
        raise disk.shortage(error) or missing(path) from None

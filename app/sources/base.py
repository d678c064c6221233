"""What every source can do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from core.errors import Busy, Forbidden, InvalidRequest, NotFound, TensorError, quoted
from core.formats.stream import Stream
from core.provenance import SourceObject


class SourceFile(NamedTuple):
    """A line of a listing. With an `error`, it is a folder that may hold more than is listed."""

    path: str
    etag: str = ""
    size_bytes: int = 0
    error: TensorError | None = None


class Opened(NamedTuple):
    """The stream gives the version that `origin` names, or fails."""

    stream: Stream
    origin: SourceObject


type Opener = Callable[[str], AbstractContextManager[Opened]]


class Source(ABC):
    """Paths are relative to the source, with / between their parts."""

    location: str

    @abstractmethod
    def open(self, path: str) -> AbstractContextManager[Opened]: ...

    @abstractmethod
    def files_under(self, path: str, *, patient: bool = True) -> list[SourceFile] | None:
        """All but those in hidden folders, in any order; None if `path` is no folder.

        A caller that will ask again anyway is not `patient`, and learns of an outage at once.
        """

    def reading_ahead(self, files: Iterable[SourceFile]) -> AbstractContextManager[Opener]:
        """An `open` that may be faster, if most of these files are opened, in this order."""
        return nullcontext(self.open)


def is_hidden(folder: str) -> bool:
    """Such as .git, and Kubernetes' ..data, which holds every file a second time."""
    return folder.startswith(".")


def folder_of(path: str) -> str:
    """With its last /, so that a name can follow."""
    return path[: path.rfind("/") + 1]


def as_folder(path: str) -> str:
    return "".join(f"{part}/" for part in parts_of(path))


def parts_of(path: str) -> list[str]:
    if not path.isprintable():
        raise InvalidRequest(f"source={quoted(path)} has a character that cannot be printed")
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if path.startswith("/") or ".." in parts:
        raise Forbidden(
            f"source={quoted(path)} leads outside the service's --source; "
            "give a relative path that stays inside it"
        )
    return parts


def missing(path: str) -> NotFound:
    return NotFound(f"the service's --source has no file {quoted(path, 300)}; check the path")


def changed(path: str) -> TensorError:
    return Busy(f"{quoted(path, 300)} changed in the source while it was read; try again")

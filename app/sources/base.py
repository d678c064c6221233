"""What every source can do, and how its files become members."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager

from core.errors import Forbidden, InvalidRequest, NotFound, quoted
from core.formats.member import Members, Skipped, check_member_count, npy_member
from core.formats.stream import Stream
from core.operations.archives import archive_members
from core.storage import Store


class Source(ABC):
    """Paths are relative to the source, with / between their parts."""

    @abstractmethod
    def open(self, path: str) -> AbstractContextManager[Stream]: ...

    @abstractmethod
    def files_under(self, path: str) -> list[str] | None:
        """All but those in hidden folders, relative to `path`; None if that is no folder."""

    def members(self, store: Store, path: str) -> Members:
        """Those of an archive, or the .npy files of a folder."""
        files = self.files_under(path)
        if files is None:
            with self.open(path) as stream:
                yield from archive_members(store, stream)
            return
        check_member_count(len(files), store.limits)
        for file in files:
            if not is_npy(file):
                yield Skipped(file, "it is not a .npy file")
                continue
            with self.open("/".join([*parts_of(path), file])) as stream:
                yield npy_member(file.removesuffix(".npy"), stream, store.limits)


def is_npy(file: str) -> bool:
    return file.endswith(".npy") and not file.rpartition("/")[2].startswith("._")  # macOS's litter


def is_hidden(folder: str) -> bool:
    """Such as .git, and Kubernetes' ..data, which holds every file a second time."""
    return folder.startswith(".")


def parts_of(path: str) -> list[str]:
    if not path.isprintable():
        raise InvalidRequest(f"source={quoted(path)} has a character that cannot be printed")
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if path.startswith("/") or ".." in parts:
        raise outside(path)
    return parts


def outside(path: str) -> Forbidden:
    return Forbidden(
        f"source={quoted(path)} leads outside the service's --source; "
        "give a relative path that stays inside it"
    )


def missing(path: str) -> NotFound:
    return NotFound(f"the service's --source has no file {quoted(path)}; check the path")

"""What an archive or a folder yields."""

import re
from collections.abc import Generator, Iterator
from typing import NamedTuple

from core.errors import BadFile, NotNumeric, TensorError, quoted
from core.formats.array_file import ArrayFile
from core.formats.npy import open_npy
from core.formats.sniffing import PYTORCH
from core.formats.stream import Stream
from core.limits import Limits, check_limit
from core.provenance import SourceObject
from core.quantization import Quantization

_ARCHIVE_SUFFIXES = (".npz", ".safetensors")
_PYTORCH_FILE = re.compile(r".*(\.pth?|pytorch_model[^/]*\.bin)")


class Member(NamedTuple):
    """Its file must be read before the next member is asked for."""

    name: str
    file: ArrayFile
    position: str = ""  # a sort key; among equals, members keep the order in which they come
    layout: str | None = None
    quantization: Quantization | None = None
    source: SourceObject | None = None


class Skipped(NamedTuple):
    name: str
    detail: str


type Members = Generator[Member | Skipped]  # close it, to close its files


class naming:
    """Say which of many members an error is about. A generator would take four times as long."""

    __slots__ = ("_kind", "_name")

    def __init__(self, name: str, kind: str = "member") -> None:
        self._name, self._kind = name, kind

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, TensorError):
            error.args = (f"{self._kind} {quoted(self._name, 300)}: {error.cause}",)


def npy_member(name: str, stream: Stream, limits: Limits) -> Member | Skipped:
    with naming(name):
        try:
            return Member(name, open_npy(stream, limits))
        except NotNumeric as error:
            return Skipped(name, error.detail)
        except BadFile as error:  # advice on how to send it is for a request's own body
            raise BadFile(error.cause) from None


def npy_name(path: str) -> str | None:
    """The name of the tensor in a file, if its path is that of a .npy file."""
    return path[:-4] if path[-4:].lower() == ".npy" and not is_resource_fork(path) else None


def is_archive(path: str) -> bool:
    return path.lower().endswith(_ARCHIVE_SUFFIXES) and not is_resource_fork(path)


def is_resource_fork(path: str) -> bool:
    """macOS keeps the attributes of x.npy in ._x.npy."""
    return path.rpartition("/")[2].startswith("._") or "/__MACOSX/" in f"/{path}"


def stray_file(path: str) -> Skipped:
    if is_archive(path):
        return Skipped(path, "it is an archive; load it by itself")
    if _PYTORCH_FILE.fullmatch(path):
        return Skipped(path, f"it is {PYTORCH}")
    return Skipped(path, "it is not a .npy file")


def check_member_count(count: int, limits: Limits) -> None:
    check_limit(count, limits.members, "members", "split them, or raise {max_members}")


def used_up[T](items: list[T]) -> Iterator[T]:
    """Empties the list as it goes, so that an archive's directory shrinks while its load grows."""
    items.reverse()
    while items:
        yield items.pop()

"""What an archive or a folder yields."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from core.errors import NotNumeric, TensorError, quoted
from core.formats.array_file import ArrayFile
from core.formats.npy import open_npy
from core.formats.stream import Stream
from core.limits import Limits, check_limit


class Member(NamedTuple):
    """Its file must be read before the next member is asked for."""

    name: str
    file: ArrayFile


class Skipped(NamedTuple):
    name: str
    detail: str


type Members = Generator[Member | Skipped]  # close it, to close its files


def npy_member(name: str, stream: Stream, limits: Limits) -> Member | Skipped:
    with naming(name):
        try:
            return Member(name, open_npy(stream, limits))
        except NotNumeric as error:
            return Skipped(name, error.detail)


def check_member_count(count: int, limits: Limits) -> None:
    check_limit(count, limits.members, "members", "split them, or raise {max_members}")


def used_up[T](items: list[T]) -> Iterator[T]:
    """Empties the list as it goes, so that an archive's directory shrinks while its load grows."""
    items.reverse()
    while items:
        yield items.pop()


@contextmanager
def naming(member: str) -> Iterator[None]:
    """Say which of many members an error is about."""
    try:
        yield
    except TensorError as error:
        error.args = (f"member {quoted(member, 300)}: {error.cause}",)
        raise

"""Files as the members of an .npz that is never stored on this side, and the names in a ZIP."""

import unicodedata
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from io import BytesIO, RawIOBase
from typing import IO, Any

from tensorside_client.bodies import Path
from tensorside_client.errors import BadFile, InvalidRequest
from tensorside_client.http import Body, Sink
from tensorside_client.signatures import NPY_MAGIC

_FIXED_FRAME_BYTES = 2**31 - 1  # past this, a ZIP's directory grows with its members' sizes
_UTF8_NAME = 0x800


def npy_name(path: str) -> str | None:
    """The tensor's name, if the path is a .npy file's. macOS keeps attributes in ._x.npy."""
    is_fork = path.rpartition("/")[2].startswith("._") or "/__MACOSX/" in f"/{path}"
    return path[:-4] if path.lower().endswith(".npy") and not is_fork else None


def names_in_zip(path: Path) -> list[str]:
    """The tensors that it gives, however the tool that wrote it spells their paths."""
    names = []
    try:
        with zipfile.ZipFile(path) as archive:
            for entry in archive.infolist():
                name = npy_name(spelling := _plain_path(entry))
                if name is None and _holds_npy(archive, entry):
                    name = spelling
                if name is not None:
                    names.append(name)
    except zipfile.BadZipFile as error:
        raise BadFile(f"{path} is damaged or cut short ({error}); save it again") from None
    return names


def _plain_path(entry: zipfile.ZipInfo) -> str:
    path = entry.filename
    if not entry.flag_bits & _UTF8_NAME:
        with suppress(UnicodeError):
            path = path.encode("cp437").decode()
    return unicodedata.normalize("NFC", path).replace("\\", "/").removeprefix("./")


def _holds_npy(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bool:
    with suppress(RuntimeError), archive.open(entry) as member:  # encrypted, or another method
        return member.read(6) == NPY_MAGIC
    return False


def npz_body(members: Mapping[str, Body]) -> Body:
    """The service reads a body three times faster if it is told its size."""

    def write(sink: Sink, with_contents: bool = True) -> None:
        with _Archive(sink) as archive:
            for name, body in members.items():
                with archive.member(name) as member:
                    if with_contents:
                        body.write_to(member)

    write(frame := BytesIO(), with_contents=False)
    size = frame.tell() + sum(body.size or 0 for body in members.values())
    return Body(size if size < _FIXED_FRAME_BYTES else None, write)


class _Archive(RawIOBase):
    """If an error ends it, the upload is left unfinished, so the service loads nothing."""

    def __init__(self, sink: Sink) -> None:
        self._sink: Sink | None = sink
        self._zip = zipfile.ZipFile(self, "w")

    def member(self, name: str) -> IO[bytes]:
        if not name.isprintable():  # zipfile would cut it at a NUL
            raise InvalidRequest(f"a tensor's name is printable; got {name!r}")
        return self._zip.open(name, "w", force_zip64=True)

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        sink, self._sink = self._sink, None  # after one failure, the rest goes nowhere
        if sink is not None:
            sink.write(data)
        self._sink = sink
        return len(data)

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is not None:
            self._sink = None
        self._zip.close()

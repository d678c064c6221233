"""A folder of .npy files, or arrays by name, sent as one .npz that is never stored on this side."""

import os
import re
import stat
import zipfile
from collections.abc import Iterator, Mapping
from io import BytesIO, RawIOBase
from typing import IO, TYPE_CHECKING, Any

from tensorside_client.bodies import Path, send_file
from tensorside_client.errors import InvalidRequest, UnsupportedDtype
from tensorside_client.http import Body, Sink

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_FIXED_FRAME_BYTES = 2**31 - 1  # past this, a ZIP's directory grows with its members' sizes


def folder_body(folder: Path) -> tuple[Body, dict[str, str]]:
    """The body, and the files that it passes over, each with the reason."""
    files = sorted(_files_under(os.fspath(folder), frozenset()), key=_natural_order)
    others = {file: "it is not a .npy file" for file in files if not _is_npy(file)}
    if len(others) == len(files):
        raise InvalidRequest(f"there is no .npy file under {os.fspath(folder)}")
    members = {name: _member(os.path.join(folder, name)) for name in files if _is_npy(name)}
    return _npz_body(members), others


def arrays_body(named: "Mapping[str, ArrayLike]", dtype: str | None) -> tuple[Body, str | None]:
    """The body, and the `dtype=` to send with it."""
    from tensorside_client.arrays import SMALL_FLOATS, as_array, npy_body

    arrays = {}
    for name, values in named.items():
        try:
            arrays[name] = as_array(values)
        except UnsupportedDtype as error:
            raise UnsupportedDtype(f"member {name!r}: {error.detail}") from None
    small = {array.dtype.name for array in arrays.values()}.intersection(SMALL_FLOATS)
    if dtype is None and small and any(a.dtype.name.startswith("void") for a in arrays.values()):
        raise InvalidRequest("some of these arrays are void; say what they hold with dtype=")
    if len(small := small | ({dtype} if dtype else set())) > 1:
        raise InvalidRequest(
            f"an .npz cannot tell {' from '.join(sorted(small))}; "
            "load them in separate calls, or from a .safetensors file"
        )
    members = {f"{name}.npy": npy_body(array) for name, array in arrays.items()}
    return _npz_body(members), small.pop() if small else None


def _member(path: str) -> Body:
    """The file is open only while it is sent: a folder may hold more than a process can open."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise InvalidRequest(f"{path} is not a plain file; load it by itself")

    def write_to(sink: Sink) -> None:
        with open(path, "rb", buffering=0) as file:
            send_file(file, status, sink)

    return Body(status.st_size, write_to)


def _npz_body(members: Mapping[str, Body]) -> Body:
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


def _files_under(folder: str, ancestors: frozenset[str]) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in ancestors:
        return
    for entry in list(os.scandir(folder)):
        if not entry.is_dir():
            yield entry.name
        elif not entry.name.startswith("."):
            yield from (f"{entry.name}/{f}" for f in _files_under(entry.path, ancestors | {real}))


def _is_npy(file: str) -> bool:
    return file.endswith(".npy") and not os.path.basename(file).startswith("._")


def _natural_order(name: str) -> list[str | int]:
    """layer2 before layer10: prefixes are compared in the order of registration."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split("([0-9]+)", name))]

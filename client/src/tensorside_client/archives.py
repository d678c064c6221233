"""A folder of .npy files, or arrays by name, sent as one .npz that is never stored on this side."""

import os
import re
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from io import BufferedWriter, RawIOBase
from typing import IO, TYPE_CHECKING, Any

from tensorside_client.bodies import COPY_BYTES, Path
from tensorside_client.errors import InvalidRequest
from tensorside_client.http import Body, Upload

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def folder_body(folder: Path) -> tuple[Body, dict[str, str]]:
    """The body, and the files that it passes over, each with the reason."""
    files = sorted(_files_under(os.fspath(folder), frozenset()), key=_natural_order)
    others = {file: "it is not a .npy file" for file in files if not _is_npy(file)}
    if len(others) == len(files):
        raise InvalidRequest(f"there is no .npy file under {os.fspath(folder)}")

    def write_to(upload: Upload) -> None:
        with _Archive(upload) as archive:
            for name in filter(_is_npy, files):
                with open(os.path.join(folder, name), "rb") as file, archive.member(name) as member:
                    shutil.copyfileobj(file, member, COPY_BYTES)

    return Body(None, write_to), others


def arrays_body(named: "Mapping[str, ArrayLike]", dtype: str | None) -> tuple[Body, str | None]:
    """The body, and the `dtype=` to send with it."""
    from tensorside_client.arrays import SMALL_FLOATS, as_array, npy_body

    arrays = {name: as_array(values) for name, values in named.items()}
    small = {array.dtype.name for array in arrays.values()}.intersection(SMALL_FLOATS)
    if dtype is None and small and any(a.dtype.name.startswith("void") for a in arrays.values()):
        raise InvalidRequest("some of these arrays are void; say what they hold with dtype=")
    if len(small := small | ({dtype} if dtype else set())) > 1:
        raise InvalidRequest(
            f"an .npz cannot tell {' from '.join(sorted(small))}; "
            "load them in separate calls, or from a .safetensors file"
        )

    def write_to(upload: Upload) -> None:
        with _Archive(upload) as archive:
            for name, array in arrays.items():
                with archive.member(f"{name}.npy") as member:
                    npy_body(array).write_to(member)  # type: ignore[arg-type]

    return Body(None, write_to), small.pop() if small else None


class _Archive(RawIOBase):
    """If an error ends it, the upload is left unfinished, so the service loads nothing."""

    def __init__(self, upload: Upload) -> None:
        self._upload: Upload | None = upload
        self._buffered = BufferedWriter(self, COPY_BYTES // 4)
        self._zip = zipfile.ZipFile(self._buffered, "w")

    def member(self, name: str) -> IO[bytes]:
        if not name.isprintable():  # zipfile would cut it at a NUL
            raise InvalidRequest(f"a tensor's name is printable; got {name!r}")
        return self._zip.open(name, "w", force_zip64=True)

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        upload, self._upload = self._upload, None  # after one failure, the rest goes nowhere
        if upload is not None:
            upload.write(data)
        self._upload = upload
        return len(data)

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is not None:
            self._upload = None
        self._zip.close()
        self._buffered.close()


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

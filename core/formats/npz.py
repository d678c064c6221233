"""An .npz: a ZIP archive of .npy files, as NumPy or a desktop tool writes it."""

import io
import stat
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress

from core.errors import BadFile
from core.formats.member import (
    Member,
    Skipped,
    check_member_count,
    naming,
    npy_member,
    npy_name,
    stray_file,
    used_up,
)
from core.formats.natural_order import path_order
from core.formats.npy import MAGIC
from core.formats.sniffing import PYTORCH
from core.formats.stream import Readable, Stream
from core.limits import Limits, check_limit

# A first member; no member; and the two marks of a tool that was ready to split the archive.
SIGNATURES = (b"PK\3\4", b"PK\5\6", b"PK00PK", b"PK\7\x08PK")

_DIRECTORY_ENTRY = b"PK\1\2"
_DIRECTORY_BYTES_A_MEMBER = 330
_READ_BYTES = 512 << 10
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800  # an entry's flags
_ZIP64_VERSION = 45
_NO_DATE = (1980, 1, 1, 0, 0, 0)
_OTHER_METHODS = {9: "Deflate64", 12: "bzip2", 14: "LZMA", 93: "Zstandard", 95: "XZ", 98: "PPMd"}
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError)


def npz_members(content: memoryview, limits: Limits) -> Iterator[Member | Skipped]:
    file = _Content(content, limits)
    try:
        archive = zipfile.ZipFile(file)
    except _ZIP_ERRORS as error:
        raise _damaged(error) from None
    file.limits = None
    entries = archive.infolist()
    if _is_pytorch(entries):
        raise BadFile(f"the file is {PYTORCH}")
    archive.filelist, archive.NameToInfo = [], {}  # 100,000 entries take 90 MB: each goes in turn
    if any(entry.is_dir() for entry in entries):  # a packed folder, in its file system's order
        entries.sort(key=lambda entry: path_order(entry.filename))
    for entry in used_up(entries):
        if member := _member(archive, entry, limits):
            yield member


def _member(
    archive: zipfile.ZipFile, entry: zipfile.ZipInfo, limits: Limits
) -> Member | Skipped | None:
    """None for a folder."""
    name: str | None
    if _is_from_numpy(entry):
        path, name = entry.filename, entry.filename.removesuffix(".npy")
    else:
        path = _desktop_path(entry)
        name = npy_name(path)
    if not path or path.endswith("/"):
        return None
    if name is None and _obstacle(entry):
        return stray_file(path)
    with naming(name or path):
        stream = _open(archive, entry)
        if name is None and stream.peek(len(MAGIC)) != MAGIC:  # np.load goes by these bytes too
            return stray_file(path)
    return npy_member(path if name is None else name, stream, limits)


def _is_pytorch(entries: list[zipfile.ZipInfo]) -> bool:
    has_pickle = any(entry.filename.endswith("/data.pkl") for entry in entries)
    return has_pickle and not any(npy_name(entry.filename) for entry in entries)


def _is_from_numpy(entry: zipfile.ZipInfo) -> bool:
    """np.savez writes ZIP64 with no date. Its names are the caller's keys, and stay as they are."""
    is_zip64 = entry.extract_version == _ZIP64_VERSION
    return is_zip64 and entry.date_time == _NO_DATE and entry.filename.endswith(".npy")


def _desktop_path(entry: zipfile.ZipInfo) -> str:
    """The path as its owner would type it."""
    path = entry.filename
    if not entry.flag_bits & _UTF8_NAME and path == entry.orig_filename:
        # macOS and Info-ZIP write UTF-8 without saying so. Windows keeps to the format's cp437.
        with suppress(UnicodeError):
            path = path.encode("cp437").decode()
    path = unicodedata.normalize("NFC", path)  # macOS writes an accent apart from its letter
    return path.replace("\\", "/").removeprefix("./")


def _obstacle(entry: zipfile.ZipInfo) -> str | None:
    """Why a sound entry cannot be read."""
    if entry.flag_bits & _ENCRYPTED:
        return "it is encrypted; pack it again without a password"
    if stat.S_ISLNK(entry.external_attr >> 16):
        return "it is a symbolic link; pack the file that it points to"
    # zipfile unpacks the other methods without a bound on memory.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        method = _OTHER_METHODS.get(entry.compress_type, f"method {entry.compress_type}")
        return (
            f"it is compressed with {method}, and only stored and deflated members load; "
            "pack it again with Deflate, as np.savez_compressed does"
        )
    return None


def _open(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Stream:
    if obstacle := _obstacle(entry):
        raise BadFile(obstacle)
    try:
        return Stream(_Unpacked(archive.open(entry)), entry.file_size)  # type: ignore[arg-type]
    except _ZIP_ERRORS as error:
        raise _damaged(error) from None


class _Content(io.RawIOBase):
    """The archive as a file. While it has `limits`, it vets the directory before zipfile does."""

    def __init__(self, content: memoryview, limits: Limits) -> None:
        self.limits: Limits | None = limits
        self._content, self._position = content, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        position = offset + (0, self._position, len(self._content))[whence]
        if position < 0:
            raise OSError("an offset lies before the start of the file")
        self._position = position
        return position

    def read(self, size: int = -1, /) -> bytes:
        piece = self._content[self._position :][: None if size < 0 else size]
        self._position += len(piece)
        if self.limits is None:
            return bytes(piece)
        most = _DIRECTORY_BYTES_A_MEMBER * self.limits.members + (1 << 17)
        check_limit(len(piece), most, "bytes of ZIP directory", "split the archive")
        data = bytes(piece)
        if data.startswith(_DIRECTORY_ENTRY):
            check_member_count(data.count(_DIRECTORY_ENTRY), self.limits)
        return data


class _Unpacked:
    def __init__(self, member: Readable) -> None:
        self._member = member

    def readinto(self, buffer: memoryview, /) -> int | None:
        try:
            return self._member.readinto(buffer[:_READ_BYTES])
        except _ZIP_ERRORS as error:
            raise _damaged(error) from None


def _damaged(error: Exception) -> BadFile:
    return BadFile(f"the ZIP archive is damaged or cut short ({error}); save or send it again")

"""An .npz: a ZIP archive of .npy files, stored or deflated."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from core.errors import BadFile
from core.formats.member import Member, Skipped, check_member_count, naming, npy_member, used_up
from core.formats.npy import MAGIC
from core.formats.sniffing import PYTORCH
from core.formats.stream import Readable, Stream
from core.limits import Limits, check_limit

SIGNATURES = (b"PK\3\4", b"PK\5\6")

_DIRECTORY_ENTRY = b"PK\1\2"
_DIRECTORY_BYTES_A_MEMBER = 330
_READ_BYTES = 512 << 10


def npz_members(content: memoryview, limits: Limits) -> Iterator[Member | Skipped]:
    file = _Content(content, limits)
    with _zip_errors():
        archive = zipfile.ZipFile(file)
    file.limits = None
    entries = [entry for entry in archive.infolist() if not entry.filename.endswith("/")]
    if any(entry.filename.endswith("/data.pkl") for entry in entries):
        raise BadFile(f"the body is {PYTORCH}")
    archive.filelist, archive.NameToInfo = [], {}  # 100,000 entries take 90 MB: each goes in turn
    for entry in used_up(entries):
        name = entry.filename.removesuffix(".npy")
        with naming(name):
            # zipfile unpacks the other methods without a bound on memory.
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise BadFile("only stored and deflated members load; use np.savez_compressed")
            with _zip_errors():
                stream = Stream(_Unpacked(archive.open(entry)), entry.file_size)  # type: ignore[arg-type]
            is_npy = stream.peek(len(MAGIC)) == MAGIC
        if is_npy or (name != entry.filename and not name.startswith("__MACOSX/")):
            yield npy_member(name, stream, limits)
        else:
            yield Skipped(entry.filename, "it is not a .npy file")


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
        with _zip_errors():
            return self._member.readinto(buffer[:_READ_BYTES])


@contextmanager
def _zip_errors() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError) as error:
        raise BadFile(
            f"the .npz is damaged or cut short ({error}); save or send it again"
        ) from None

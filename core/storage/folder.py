"""The data folder: what lies where, and who may open it."""

import errno
import fcntl
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from core.errors import Busy, UnusableFolder
from core.storage import disk

SHARED_MEMORY = "/dev/shm"

_OWN_NAMES = ("buffers", "staging", "metrics", "catalog.", "reserve", "token", "preload", "origin")


class DataFolder:
    def __init__(self, path: str | os.PathLike[str], group: int | None = None) -> None:
        """With `group`, that group may map the buffers; nothing else is open to it."""
        self.path = os.path.realpath(path)
        self.group = group
        self.catalog = f"{self.path}/catalog.sqlite"
        self.buffers = f"{self.path}/buffers"
        self.staging = f"{self.path}/staging"
        self.reserve = f"{self.path}/reserve"
        self._origin = f"{self.path}/origin"  # holds the path at which the folder was made
        self._has_shm_names = self.path.startswith(SHARED_MEMORY + "/")
        self._identity: os.stat_result | None = None

    def prepare(self) -> None:
        for folder in (self.buffers, self.staging):
            os.makedirs(folder, 0o700, exist_ok=True)
        os.chmod(self.staging, 0o700)
        if not self._is_shared_as_asked(self.buffers):
            os.chmod(self.buffers, 0o700)
            for file in os.listdir(self.buffers):
                self.share(self.buffer_path(file))
            self.share(self.buffers)
        if self._is_ours_alone():
            self.share(self.path)
        disk.sync_folder(self.path)
        self._check_flock()
        self._identity = os.stat(self.buffers)

    def check_in_place(self) -> None:
        """A write to a folder that was removed, moved or swapped would be lost."""
        with suppress(FileNotFoundError, NotADirectoryError):
            same = self._identity and os.path.samestat(self._identity, os.stat(self.buffers))
            if same and os.access(self.catalog, os.F_OK):
                return
        raise Busy(
            f"the data folder {self.path} was removed or moved while the service ran; "
            "put it back, or restart the service"
        )

    def share(self, path: str) -> None:
        """Give a file, folder or socket to its owner, and to the group if there is one."""
        owner, group = (0o700, 0o050) if os.path.isdir(path) else (0o600, 0o060)
        if self.group is not None:
            os.chown(path, -1, self.group)
        os.chmod(path, owner if self.group is None else owner | group)

    def buffer_path(self, file: str) -> str:
        return f"{self.buffers}/{file}"

    def create_buffer(self, file: str) -> disk.Fd:
        path = self.buffer_path(file)
        fd = disk.create_file(path)
        if self.group is not None:
            self.share(path)
        if self._has_shm_names:
            _link_shm_name(path, file)
        return fd

    def restore_shm_names(self, files: Iterable[str]) -> None:
        """A restored folder's files are new, and their names may still serve the old contents.

        A name whose file has a second link belongs to the folder that this one was copied from,
        unless this one has taken that folder's place.
        """
        took_its_place = self._is_at_origin()
        for file in files:
            name = SHARED_MEMORY + _shm_key(file)
            with suppress(FileNotFoundError, FileExistsError, PermissionError):
                if self.shm_key(file):
                    continue
                if os.path.lexists(name) and (took_its_place or os.lstat(name).st_nlink == 1):
                    os.unlink(name)
                _link_shm_name(self.buffer_path(file), file)

    def record_origin(self) -> None:
        if self._has_shm_names:
            with suppress(OSError):  # it is there already, or the file system is full
                disk.write_at(disk.create_file(self._origin), os.fsencode(self.path), 0)

    def lacks_shm_name(self, file: str) -> bool:
        return self._has_shm_names and self.shm_key(file) is None

    def remove_buffer(self, file: str) -> None:
        path = self.buffer_path(file)
        if self._has_shm_names and (self.shm_key(file) or not os.path.exists(path)):
            disk.remove(SHARED_MEMORY + _shm_key(file))
        disk.remove(path)

    def shm_key(self, file: str) -> str | None:
        """In a copy of a folder, the names are still those of the original's files."""
        key = _shm_key(file)
        with suppress(OSError):
            if self._has_shm_names and os.path.samefile(
                SHARED_MEMORY + key, self.buffer_path(file)
            ):
                return key
        return None

    def _is_at_origin(self) -> bool:
        try:
            return Path(self._origin).read_bytes() == os.fsencode(self.path)
        except OSError:
            return False

    def _check_flock(self) -> None:
        holder = disk.open_file(self.reserve, os.O_RDWR | os.O_CREAT)
        disk.try_flock(holder, fcntl.LOCK_SH)
        if disk.try_flock(disk.open_file(self.reserve), fcntl.LOCK_EX):
            raise UnusableFolder(
                f"flock does not exclude on the file system of {self.path}, so reads could mix "
                "versions; use a local disk, tmpfs or a Docker volume, not a bind mount of "
                "Docker Desktop"
            )

    def _is_shared_as_asked(self, folder: str) -> bool:
        status = os.stat(folder)
        if self.group is None:
            return stat.S_IMODE(status.st_mode) == 0o700
        return (stat.S_IMODE(status.st_mode), status.st_gid) == (0o750, self.group)

    def _is_ours_alone(self) -> bool:
        """A folder such as /tmp or a volume's root keeps its mode; our entries guard themselves."""
        status = os.stat(self.path)
        if status.st_uid != os.geteuid() or status.st_mode & stat.S_ISVTX:
            return False
        with suppress(FileNotFoundError), os.scandir(self.path) as entries:
            others = [entry for entry in entries if not entry.name.startswith(_OWN_NAMES)]
            return all(stat.S_ISSOCK(entry.stat().st_mode) for entry in others)
        return False


def _shm_key(file: str) -> str:
    return f"/tensorside-{file}"


def _link_shm_name(path: str, file: str) -> None:
    try:
        os.link(path, SHARED_MEMORY + _shm_key(file))
    except OSError as error:
        if error.errno != errno.EXDEV:  # a folder mounted under /dev/shm has no such names
            raise

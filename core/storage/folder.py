"""The data folder: what lies where, and who may open it."""

import errno
import os
import stat
from contextlib import suppress

from core.storage import disk

SHARED_MEMORY = "/dev/shm"

_OWN_NAMES = ("buffers", "staging", "metrics", "catalog.", "reserve", "token", "preloaded")


class DataFolder:
    def __init__(self, path: str | os.PathLike[str], group: int | None = None) -> None:
        """With `group`, that group may map the buffers; nothing else is open to it."""
        self.path = os.path.realpath(path)
        self.group = group
        self.catalog = f"{self.path}/catalog.sqlite"
        self.buffers = f"{self.path}/buffers"
        self.staging = f"{self.path}/staging"
        self.reserve = f"{self.path}/reserve"
        self._has_shm_names = self.path.startswith(SHARED_MEMORY + "/")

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
            try:
                os.link(path, SHARED_MEMORY + _shm_key(file))
            except OSError as error:
                if error.errno != errno.EXDEV:  # a folder mounted under /dev/shm has no such names
                    raise
        return fd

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

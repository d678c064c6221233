"""A disk that remembers only what was synced, and may have written any part of the rest."""

import os
import random
from pathlib import Path

_SECTOR = 512
_FOLDERS = ("", "buffers", "staging")
_NOT_KEPT = ("catalog.sqlite-shm", "reserve")  # both are made anew, whatever they hold
_RANDOM_IMAGES = 2


class Disk:
    """For a folder on tmpfs, which never uses an inode's number again."""

    def __init__(self, root):
        self._root, self._random = Path(root), random.Random(0)
        self._names = {folder: {} for folder in _FOLDERS}  # as last synced: inodes by name
        self._contents = {}  # as last synced, by inode

    def sync(self, fd):
        status = os.fstat(fd)
        for folder in _FOLDERS:
            if os.path.samestat(status, os.stat(self._root / folder)):
                self._names[folder] = self._listing(folder)
        if os.path.isfile(fd):
            self._contents[status.st_ino] = os.pread(fd, status.st_size, 0)

    def images(self):
        """What a power cut may leave now: each image is a set of (path, bytes)."""
        files = []  # for each: its path, as synced, and as it is now; None where it has no name
        for folder in _FOLDERS:
            synced, now = self._names[folder], self._listing(folder)
            for name in sorted(synced | now):
                path, kept = Path(folder, name), self._contents.get((synced | now)[name], b"")
                current = (self._root / path).read_bytes() if name in now else None
                files.append((path, kept if name in synced else None, current))
        yield _image((path, synced) for path, synced, _ in files)
        for chosen in [path for path, synced, now in files if synced != now]:
            yield _image((path, now if path == chosen else synced) for path, synced, now in files)
            yield _image((path, synced if path == chosen else now) for path, synced, now in files)
        for _ in range(_RANDOM_IMAGES):
            yield _image((path, self._torn(synced, now)) for path, synced, now in files)

    def _listing(self, folder):
        entries = [entry for entry in os.scandir(self._root / folder) if entry.is_file()]
        return {entry.name: entry.inode() for entry in entries if entry.name not in _NOT_KEPT}

    def _torn(self, synced, now):
        if synced is None or now is None or synced == now:
            return self._random.choice([synced, now])
        size = len(self._random.choice([synced, now]))
        both = synced.ljust(size, b"\0"), now + synced[len(now) :]
        starts = range(0, size, _SECTOR)
        return b"".join(self._random.choice(both)[at : at + _SECTOR] for at in starts)[:size]


def _image(files):
    return frozenset((path, content) for path, content in files if content is not None)


def restore(image, root):
    for folder in _FOLDERS:
        (root / folder).mkdir(0o700)
    for path, content in image:
        (root / path).write_bytes(content)

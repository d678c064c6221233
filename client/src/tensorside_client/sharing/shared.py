"""What `Tensor.attach()` gives."""

import threading
from typing import Self

from tensorside_client.describing import Describe
from tensorside_client.errors import NotFound
from tensorside_client.results import Descriptor
from tensorside_client.sharing.buffer_file import VERSION, BufferFile
from tensorside_client.sharing.locks import Reading, Writing
from tensorside_client.waiting import wait_for_version


class Shared:
    """A tensor's own memory. Threads and forks may share this; it needs no running service.

    Every block gives the same memory, at `address`. Outside a block, a load may be half done.
    A block ends in the thread where it began.
    """

    def __init__(
        self, descriptor: Descriptor, describe: Describe, *, timeout: float | None, follow: bool
    ) -> None:
        self.descriptor = descriptor
        self._describe, self._follow = describe, follow
        self._file: BufferFile | None = BufferFile(descriptor, describe, timeout)
        self._threads = threading.local()

    def reading(self) -> Reading:
        """`with shared.reading() as array`: one whole version, read-only, under the shared lock."""
        try:
            lock: Reading = self._threads.lock
        except AttributeError:
            lock = self._threads.lock = Reading(self._mapped())
        return lock

    def writing(self, *, whole: bool = False) -> Writing:
        """`with shared.writing() as array`: one write, which raises the version when it ends.

        An exception inside leaves the tensor torn. `whole=True` is a promise to set every element,
        and so mends a torn tensor; without it that raises Torn.
        """
        return Writing(self.reading(), whole)

    @property
    def version(self) -> int:
        """From the buffer's trailer. Inside a block, the version that the block found."""
        return self._mapped().words[VERSION]

    @property
    def deleted(self) -> bool:
        try:
            self._mapped().check_exists()
        except NotFound:
            return True
        return False

    @property
    def address(self) -> int:
        """Of the first element, for a runtime that binds memory once. It is writable."""
        return self._mapped().writable.ctypes.data

    def wait(self, version: int | None = None, timeout: float | None = None) -> int:
        """As `Tensor.wait`, without HTTP; by default, for the version after the present one."""
        file = self._mapped()

        def current() -> int:
            file.check_exists()
            return file.words[VERSION]

        wanted = self.version + 1 if version is None else version
        return wait_for_version(file.name, current, wanted, timeout)

    def close(self) -> None:
        """The memory stays mapped while an array or an open block refers to it."""
        self._file, self._threads = None, threading.local()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self._file is None else f"version {self.version}"
        return f"<Shared {self.descriptor['name']!r}: {self.descriptor['path']}, {state}>"

    def _mapped(self) -> BufferFile:
        if (file := self._file) is None:
            raise ValueError(f"this mapping of {self.descriptor['name']} is closed; attach again")
        return file

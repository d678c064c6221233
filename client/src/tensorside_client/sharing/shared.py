"""What `Tensor.attach()` gives."""

import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from tensorside_client.describing import Describe
from tensorside_client.errors import NotFound
from tensorside_client.results import Descriptor
from tensorside_client.sharing.attachment import Attachment
from tensorside_client.sharing.blocks import Reading, Writing
from tensorside_client.sharing.buffer_file import VERSION, BufferFile
from tensorside_client.sharing.locks import Lock

if TYPE_CHECKING:
    import torch as pytorch


class Shared:
    """A tensor's own memory. Threads and forks may share this; it needs no running service.

    Every block gives the same memory, at `address`, until `follow` moves on to a new tensor.
    Outside a block, a load may be half done. A block ends in the thread where it began.
    """

    def __init__(
        self, descriptor: Descriptor, describe: Describe, *, timeout: float | None, follow: bool
    ) -> None:
        attachment = Attachment(descriptor, describe, timeout, follow)
        self._descriptor = attachment.current()[0].descriptor
        self._attachment: Attachment | None = attachment
        self._threads = threading.local()

    def reading(self) -> Reading:
        """`with shared.reading() as array`: one whole version, read-only, under the shared lock."""
        try:
            block: Reading = self._threads.reading
        except AttributeError:
            block = self._threads.reading = Reading(Lock(self._attached()))
        return block

    def writing(self, *, whole: bool = False) -> Writing:
        """`with shared.writing() as array`: one write, which raises the version when it ends.

        An exception inside leaves the tensor torn. `whole=True` is a promise to set every element,
        and so repairs a torn tensor; without it that raises Torn.
        """
        return Writing(self.reading().lock, whole)

    @property
    def descriptor(self) -> Descriptor:
        """As it was when the tensor was mapped."""
        return self._descriptor if self._attachment is None else self._file().descriptor

    @property
    def version(self) -> int:
        """From the buffer's trailer. Inside a block, the version that the block found."""
        return self._file().words[VERSION]

    @property
    def deleted(self) -> bool:
        try:
            self._attached().current()
        except NotFound:
            return True
        return False

    @property
    def address(self) -> int:
        """Of the first element, for a runtime that binds memory once. It is writable."""
        return self._file().writable.ctypes.data

    def torch(self) -> "pytorch.Tensor":
        """The same memory as a torch tensor, with no copy. Call it inside each block.

        torch has no read-only tensors, so a change in place inside `reading()` raises Torn.
        """
        import torch

        from tensorside_client.pytorch import as_torch

        with torch.inference_mode(False):  # an inference tensor does not count its changes
            tensor = as_torch(self._file().writable)
        block = self.reading()
        if block.lock.depth > 0:
            changes = tensor._version
            block.was_changed.append(lambda: tensor._version != changes)
        return tensor

    def wait(self, version: int | None = None, timeout: float | None = None) -> int:
        """As `Tensor.wait`, without HTTP; by default, for the version after the present one."""
        if self.reading().lock.depth and (version is None or version > self.version):
            raise RuntimeError(
                f"this thread holds the lock of {self.descriptor['name']}, so no write can come; "
                "wait outside the block"
            )
        return self._attached().wait(version, timeout)

    def close(self) -> None:
        """The memory stays mapped while an array or an open block refers to it."""
        if self._attachment is not None:
            self._descriptor = self._attachment.file.descriptor
        self._attachment, self._threads = None, threading.local()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self._attachment is None else f"version {self.version}"
        return f"<Shared {self.descriptor['name']!r}: {self.descriptor['path']}, {state}>"

    def _file(self) -> BufferFile:
        lock = self.reading().lock
        if lock.depth:
            return lock.file
        attachment = lock.attachment
        if attachment.follow:
            with suppress(NotFound, ConnectionError):
                attachment.current()
        return attachment.file

    def _attached(self) -> Attachment:
        if (attachment := self._attachment) is None:
            raise ValueError(f"this mapping of {self._descriptor['name']} is closed; attach again")
        return attachment

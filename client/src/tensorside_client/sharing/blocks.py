"""The `with` blocks: reading, writing, and several of them at once."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from fcntl import LOCK_EX, LOCK_NB, LOCK_SH

from tensorside_client.arrays import Array
from tensorside_client.errors import NotLoaded, ReadOnly, Torn
from tensorside_client.sharing.buffer_file import (
    VERSION,
    WRITING,
    BufferFile,
)
from tensorside_client.sharing.locks import EXCLUSIVE, Lock, take_all

_SHARED_AT_ONCE, _EXCLUSIVE_AT_ONCE = LOCK_SH | LOCK_NB, LOCK_EX | LOCK_NB


class Reading:
    __slots__ = ("lock", "was_changed")

    mode = LOCK_SH

    def __init__(self, lock: Lock) -> None:
        self.lock = lock
        self.was_changed: list[Callable[[], bool]] = []  # one for each writable view given out

    def __enter__(self) -> Array:
        lock = self.lock
        if lock.take_at_once(_SHARED_AT_ONCE):
            lock.depth = 1
            return lock.file.readable
        _acquire([self])
        return self.begin()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if self.lock.depth > 1:
            self.lock.depth -= 1
        elif self.was_changed:
            self._end_with_writable_views()
        else:
            self.lock.release()

    def check(self) -> None:
        file = self.lock.file
        if file.state[0] & WRITING:
            raise file.torn()
        if not file.words[VERSION]:
            raise NotLoaded(f"nothing has been written to {file.name} yet")

    def begin(self) -> Array:
        self.lock.depth += 1
        return self.lock.file.readable

    def _end_with_writable_views(self) -> None:
        checks, self.was_changed, file = self.was_changed, [], self.lock.file
        try:
            if any(check() for check in checks):
                file.state[0] |= WRITING
                raise Torn(
                    f"{file.name} was changed in place inside reading(), so its contents are torn; "
                    "load it again, and give a clone() to whatever works in place"
                )
        finally:
            self.lock.release()


class Writing:
    """One write. Unless the block ends without an exception, the tensor is left torn."""

    __slots__ = ("_array", "_whole", "lock")

    mode = LOCK_EX

    def __init__(self, lock: Lock, whole: bool) -> None:
        self.lock, self._whole = lock, whole

    def __enter__(self) -> Array:
        lock = self.lock
        if lock.file.descriptor["read_only"] or not lock.take_at_once(_EXCLUSIVE_AT_ONCE):
            _acquire([self])
        return self.begin()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        lock, file = self.lock, self.lock.file
        # In a child that was forked inside the block, the depth is 0: the write is the parent's.
        commits = kind is None and lock.depth == EXCLUSIVE
        try:
            if commits:
                file.words[VERSION] += 1
                file.state[0] &= ~WRITING
        finally:
            lock.release()
        if commits and lock.fd is not None:
            file.announce_write(lock.fd)
        self._array.flags.writeable = False  # a name that outlives the block

    def check(self) -> None:
        file = self.lock.file
        if file.descriptor["read_only"]:
            raise ReadOnly(f"the elements of {file.name} may overlap, so it cannot be written")
        if file.state[0] & WRITING and not (self._whole and _covers_buffer(file)):
            raise file.torn()

    def begin(self) -> Array:
        self._array = self.lock.file.writable.view()
        self.lock.depth = EXCLUSIVE
        self.lock.file.state[0] |= WRITING
        return self._array


Block = Reading | Writing


@contextmanager
def together(*blocks: Block) -> Iterator[list[Array]]:
    """`with together(x.reading(), y.writing()) as (source, target)`: all the locks, or none.

    No lock is held while another is waited for, so the order does not matter. Nested blocks can
    wait for each other until one of them raises Busy.
    """
    _check_apart(blocks)
    _acquire(blocks)
    with ExitStack() as ends:
        arrays = []
        for block in blocks:
            ends.push(block.__exit__)
            arrays.append(block.begin())
        yield arrays


def _acquire(blocks: Sequence[Block]) -> None:
    """All are checked before any begins, so that an input that cannot be read tears no output."""
    modes = {}
    for block in blocks:
        lock = block.lock
        if not lock.depth:
            modes[lock] = block.mode
        elif lock.depth == EXCLUSIVE or block.mode == LOCK_EX:
            raise RuntimeError(
                f"this thread holds the lock of {lock.file.name} already, and would wait for "
                "itself; only reading() nests, inside reading(). The array of writing() can be "
                "read too"
            )
    try:
        take_all(modes)
        for block in blocks:
            block.check()
    except BaseException:
        for lock in modes:
            lock.release()
        raise


def _check_apart(blocks: Sequence[Block]) -> None:
    users = Counter(block.lock.file.descriptor["path"] for block in blocks)
    for block in blocks:
        file = block.lock.file
        if block.mode == LOCK_EX and users[file.descriptor["path"]] > 1:
            raise RuntimeError(
                f"{file.name} shares its buffer, and so its lock, with another of these blocks, "
                "and would wait for itself; write through their common parent"
            )


def _covers_buffer(file: BufferFile) -> bool:
    return file.descriptor["parent"] is None or file.writable.nbytes == file.descriptor["size"]

"""Stopping at each step of a write, in a process that has io_hook.c preloaded."""

import ctypes
import itertools
import os
import signal
import traceback
from contextlib import contextmanager
from unittest import mock

from core.blocks import copy, put_points
from core.storage.buffers import file as buffer_file

HALF_COPIED = "half copied"

_Hook = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_int)


@contextmanager
def before_each_step(hook):
    """`hook(call, fd)` may give an errno. The middle of a copy into a buffer is a step too."""

    def copy_in_halves(target, source):
        if target.size > 1:
            target.flat[: target.size // 2] = source.flat[: target.size // 2]
            pause_halfway()
        copy(target, source)

    def put_in_halves(target, index, values):
        half = len(values) // 2
        put_points(target, index[:, :half], values[:half])
        pause_halfway()
        put_points(target, index, values)

    def pause_halfway():
        slot.value = None
        hook(HALF_COPIED, -1)
        slot.value = address

    callback = _Hook(lambda call, fd: hook(call.decode(), fd) or 0)
    slot = ctypes.c_void_p.in_dll(ctypes.CDLL(None), "io_hook")
    slot.value = address = ctypes.cast(callback, ctypes.c_void_p).value
    try:
        with mock.patch.multiple(buffer_file, copy=copy_in_halves, put_points=put_in_halves):
            yield
    finally:
        slot.value = None


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def dying_at(step):
    steps = itertools.count()
    return before_each_step(lambda call, fd: next(steps) == step and die())


class Child:
    """Forked at once, so that it inherits no SQLite connection; it works when it is told to."""

    def __init__(self, work):
        wait, self._go = os.pipe()
        self._pid = os.fork()
        if not self._pid:
            try:
                os.close(self._go)
                os.read(wait, 1)
                work()
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        os.close(wait)

    def is_killed(self):
        """Lets it run. If it is not killed, it ends without closing anything."""
        os.close(self._go)
        status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        assert status in (0, -signal.SIGKILL), f"the child ended with {status}"
        return bool(status)

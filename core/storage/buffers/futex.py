"""Waking the neighbours that sleep on a word of a buffer's file: futex(2)."""

import ctypes
import mmap
import os
from ctypes import c_long, c_void_p

_SYSCALL_NUMBERS = {"x86_64": 202, "aarch64": 98, "riscv64": 98, "loongarch64": 98, "ppc64le": 221}
_FUTEX = _SYSCALL_NUMBERS[os.uname().machine] if ctypes.sizeof(c_long) == 8 else 240  # ARM, x86
_WAKE, _EVERYONE = 1, 2**31 - 1

_syscall = ctypes.CDLL(None).syscall
_syscall.argtypes = c_long, c_void_p, c_long, c_long


def wake(mapping: mmap.mmap, offset: int) -> None:
    _syscall(_FUTEX, ctypes.byref(ctypes.c_char.from_buffer(mapping, offset)), _WAKE, _EVERYONE)

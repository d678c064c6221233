"""Sleeping on a 32-bit word of a shared mapping until another process wakes it: futex(2)."""

import ctypes
import os
from ctypes import c_long

_SYSCALL_NUMBERS = {"x86_64": 202, "aarch64": 98, "riscv64": 98, "loongarch64": 98, "ppc64le": 221}
_FUTEX = _SYSCALL_NUMBERS[os.uname().machine] if ctypes.sizeof(c_long) == 8 else 240  # ARM, x86
_WAIT, _WAKE, _EVERYONE = 0, 1, 2**31 - 1

_Timespec = c_long * 2
_syscall = ctypes.CDLL(None).syscall
_syscall.argtypes = c_long, ctypes.c_void_p, c_long, ctypes.c_uint32, ctypes.c_void_p


def wait(address: int, expected: int, seconds: float) -> None:
    """For less than a second. It returns early for a signal, or if the word is not as expected."""
    _syscall(_FUTEX, address, _WAIT, expected, _Timespec(0, int(seconds * 1e9)))


def wake(address: int) -> None:
    _syscall(_FUTEX, address, _WAKE, _EVERYONE, None)

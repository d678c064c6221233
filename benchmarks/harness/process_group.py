"""Killing a service together with its workers."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path


def kill_group(leader: subprocess.Popen[bytes]) -> None:
    """Returns once all have ended. Until then a killed worker keeps its locks and its sockets."""
    with suppress(ProcessLookupError):
        os.killpg(leader.pid, signal.SIGKILL)
    leader.wait()
    while _has_running_thread(leader.pid):
        time.sleep(0.001)


def _has_running_thread(group: int) -> bool:
    """Zombies hold nothing, and in a container nobody may ever reap them."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(ProcessLookupError):
            if os.getpgid(int(process.name)) == group and _is_running(process):
                return True
    return False


def _is_running(process: Path) -> bool:
    """Its first thread can be a zombie while another still has the files open."""
    try:
        status = (process / "status").read_text()
    except FileNotFoundError:
        return False
    return "State:\tZ" not in status or "Threads:\t1\n" not in status

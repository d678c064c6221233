"""`supervisor.py FOLDER COMMAND…` runs a service, and removes its folder when it has ended.

It ends the service when standard input gives a byte or closes. That also happens when the process
that wanted the service is killed, and can no longer clean up itself.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path


def supervise(folder: Path, command: list[str]) -> None:
    try:
        service = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
        signal.signal(signal.SIGTERM, lambda *_: _kill(service))
        threading.Thread(target=_kill_when_told, args=[service], daemon=True).start()
        service.wait()
    finally:
        for buffer in folder.glob("data/buffers/*"):  # under /dev/shm, each has a second name
            Path(f"/dev/shm/tensorside-{buffer.name}").unlink(missing_ok=True)
        shutil.rmtree(folder)


def _kill_when_told(service: "subprocess.Popen[bytes]") -> None:
    os.read(sys.stdin.fileno(), 1)
    _kill(service)


def _kill(service: "subprocess.Popen[bytes]") -> None:
    """With its workers. Nothing that it holds is worth a graceful stop."""
    with suppress(ProcessLookupError):
        os.killpg(service.pid, signal.SIGKILL)


if __name__ == "__main__":
    supervise(Path(sys.argv[1]), sys.argv[2:])

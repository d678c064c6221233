"""A private service, which lasts as long as a `with` block."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress

from tensorside_client.bodies import Path
from tensorside_client.errors import Busy, Unreachable
from tensorside_client.http import Transport

_SUPERVISOR = os.path.join(os.path.dirname(__file__), "supervisor.py")
_START_SECONDS = 120


@contextmanager
def private_service(options: Sequence[object], parent: Path | None) -> Iterator[str]:
    """Gives its URL: a Unix socket in a folder that only this user can open."""
    program = _program()
    folder = os.path.abspath(tempfile.mkdtemp(prefix="tensorside-", dir=parent))
    socket = os.path.join(folder, "socket")
    serve = [program, "serve", "--data-dir", os.path.join(folder, "data"), "--uds", socket]
    # The variables are for another service, whose token or source this one must not take.
    environment = {k: v for k, v in os.environ.items() if not k.upper().startswith("TENSORSIDE_")}
    with tempfile.TemporaryFile() as log:
        supervisor = subprocess.Popen(
            [sys.executable, "-I", "-S", _SUPERVISOR, folder, *serve, *map(str, options)],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=environment,
            start_new_session=True,  # Ctrl-C in a notebook is meant for the cell
        )
        owner = os.getpid()
        try:
            if not _becomes_ready(f"unix://{socket}", supervisor):
                log.seek(0)
                said = log.read().decode(errors="replace").strip()[-1000:]
                raise Unreachable(f"{program} did not start: {said or 'it said nothing'}")
            yield f"unix://{socket}"
        finally:
            if os.getpid() == owner:
                supervisor.communicate(b"stop")  # a forked child may hold the pipe open


def _program() -> str:
    if sys.platform != "linux":
        raise Unreachable("a private service needs Linux; here, run the service's container")
    # A notebook's kernel, or an environment that is not activated, has its scripts off the PATH.
    program = shutil.which("tensorside") or shutil.which(
        "tensorside", path=sysconfig.get_path("scripts")
    )
    if program is None:
        raise Unreachable("a private service needs the program tensorside on the PATH; install it")
    return program


def _becomes_ready(url: str, supervisor: "subprocess.Popen[bytes]") -> bool:
    deadline = time.monotonic() + _START_SECONDS
    with closing(Transport(url, None, _START_SECONDS)) as transport:
        while supervisor.poll() is None and time.monotonic() < deadline:
            with suppress(ConnectionError, Busy):
                transport.json("GET", "/readyz")
                return True
            time.sleep(0.01)
    return False

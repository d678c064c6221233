"""A service that can be killed and started again, and a connection to it."""

import http.client
import io
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np

from benchmarks.harness.process_group import kill_group
from core.dtypes import Array


class Connection(http.client.HTTPConnection):
    """Over a Unix socket, whose address stays ours while the service is down."""

    def __init__(self, path: Path) -> None:
        super().__init__("localhost")
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(120)
        self.sock.connect(str(self._path))

    def call(
        self, method: str, url: str, body: bytes | Iterable[bytes] = b"", length: int = 0
    ) -> http.client.HTTPResponse:
        """`length` is that of a body that comes in pieces."""
        self.request(method, url, body, {"Content-Length": str(length)} if length else {})
        return self.getresponse()


class Service:
    def __init__(self, folder: Path, workers: int) -> None:
        self.data_dir, self.log, self.socket = folder / "data", folder / "log", folder / "socket"
        self._command = [sys.executable, "-m", "app", "serve", f"--workers={workers}"]
        self._command += [f"--data-dir={self.data_dir}", f"--uds={self.socket}"]
        self.source = folder / "source"
        self.source.mkdir()
        self._command += [f"--source={self.source}", "--follow=0.1"]

    def connection(self) -> Connection:
        return Connection(self.socket)

    def start(self) -> None:
        clean = {key: value for key, value in os.environ.items() if "TENSORSIDE_" not in key}
        with open(self.log, "ab") as log:
            self._process = subprocess.Popen(
                self._command, env=clean, stdout=log, stderr=log, start_new_session=True
            )
        self.wait_until_up()

    def wait_until_up(self) -> None:
        while self._process.poll() is None:
            with suppress(OSError), closing(self.connection()) as connection:
                connection.call("GET", "/healthz")
                return
            time.sleep(0.02)
        raise RuntimeError(f"the service has stopped:\n{self.log.read_text()}")

    def workers(self) -> list[int]:
        """The children that have opened the data folder."""
        pid, found = self._process.pid, []
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            with suppress(OSError):
                if str(self.data_dir) in Path(f"/proc/{child}/maps").read_text():
                    found.append(int(child))
        return found

    def kill(self) -> None:
        kill_group(self._process)
        self.socket.unlink(missing_ok=True)


@contextmanager
def running(parent: Path, workers: int) -> Iterator[Service]:
    with tempfile.TemporaryDirectory(prefix="soak-", dir=parent) as folder:
        service = Service(Path(folder), workers)
        try:
            service.start()
            yield service
        finally:
            service.kill()
            for buffer in service.data_dir.glob("buffers/*"):
                Path(f"/dev/shm/tensorside-{buffer.name}").unlink(missing_ok=True)


def npy(array: Array) -> bytes:
    np.save(out := io.BytesIO(), array)
    return out.getvalue()

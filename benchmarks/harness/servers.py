"""Each server gets one core, a free loopback port and a folder of its own."""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import h5py

from benchmarks.harness.flight import Flight
from benchmarks.harness.wire import Http, Socket, Valkey
from core.dtypes import Array

CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, CLIENT_CORE = CORES[0], CORES[-1]
MEMORY = Path("/dev/shm")

_NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
  access_log off; log_not_found off; sendfile %(sendfile)s; tcp_nopush on; output_buffers 2 512k;
  keepalive_requests 100000000; keepalive_timeout 600;
  client_max_body_size 0; client_body_buffer_size 1m;
  client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
  uwsgi_temp_path temp; scgi_temp_path temp;
  server { listen 127.0.0.1:%(port)d; root .; dav_methods PUT DELETE; }
}
"""


@dataclass
class Server:
    port: int
    pid: int
    folder: Path
    startup_seconds: float  # from exec to the first answer
    http: Http

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def resident_bytes(self) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(r"VmRSS:\s+(\d+)", status)[0]) << 10


Running = AbstractContextManager[Server]


@contextmanager
def tensorside(
    parent: Path = MEMORY, token: str | None = None, env: Mapping[str, str] | None = None
) -> Iterator[Server]:
    def command(port: int, folder: Path) -> list[object]:
        serve: list[object] = ["env", *(f"{name}={value}" for name, value in (env or {}).items())]
        serve += [Path(sys.executable).with_name("tensorside"), "serve", "--port", port]
        return [*serve, "--data-dir", folder / "data", *(["--token", token] if token else [])]

    with _running(command, lambda http: http.call("GET", "/healthz"), parent, token) as server:
        try:
            yield server
        finally:
            for buffer in server.folder.glob("data/buffers/*"):
                (MEMORY / f"tensorside-{buffer.name}").unlink(missing_ok=True)


def bare_app() -> Running:
    return _running(lambda port, _: _uvicorn("bare_app", port), lambda http: http.call("GET", "/"))


def h5grove(arrays: Mapping[str, Array]) -> Running:
    """The arrays are contiguous datasets of tensors.h5."""

    def command(port: int, folder: Path) -> list[object]:
        with h5py.File(folder / "tensors.h5", "w") as file:
            file.update(arrays)
        return _uvicorn("h5grove_app", port)

    return _running(command, lambda http: http.call("GET", "/"))


def nginx(sendfile: bool = False) -> Running:
    def command(port: int, folder: Path) -> list[object]:
        settings = {"port": port, "sendfile": "on" if sendfile else "off"}
        (folder / "nginx.conf").write_text(_NGINX % settings)
        (folder / "up").touch()
        program = shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin") or "nginx"
        return [program, "-p", folder, "-c", "nginx.conf"]

    return _running(command, lambda http: http.call("GET", "/up"))


@contextmanager
def valkey() -> Iterator[Valkey]:
    def command(port: int, _: Path) -> list[object]:
        return ["valkey-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]

    with _running(command, lambda _: None) as server, closing(Valkey(server.port)) as wire:
        yield wire


@contextmanager
def arrow_flight() -> Iterator[Flight]:
    def command(port: int, _: Path) -> list[object]:
        return [sys.executable, Path(__file__).with_name("flight.py"), port]

    with _running(command, Http.close) as server, closing(Flight(server.port)) as client:
        yield client


@contextmanager
def bare_socket() -> Iterator[Socket]:
    def command(port: int, _: Path) -> list[object]:
        return [sys.executable, Path(__file__).with_name("socket_server.py"), port]

    with _running(command, Http.close) as server, closing(Socket(server.port)) as wire:
        yield wire


def _uvicorn(module: str, port: int) -> list[object]:
    options = "--loop uvloop --http httptools --no-access-log --timeout-keep-alive 600"
    where = ["--app-dir", Path(__file__).parent, "--port", port]
    return [sys.executable, "-m", "uvicorn", f"{module}:app", *where, *options.split()]


@contextmanager
def _running(
    command: Callable[[int, Path], Sequence[object]],
    ask: Callable[[Http], object],
    parent: Path = MEMORY,
    token: str | None = None,
) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(prefix="benchmark-", dir=parent) as name:
        folder = Path(name)
        pinned = list(map(str, ["taskset", "-c", SERVER_CORE, *command(port, folder)]))
        started = time.perf_counter()
        with open(folder / "log", "wb") as log:
            process = subprocess.Popen(pinned, cwd=folder, stdout=log, stderr=log)
        try:
            with closing(_connect(port, token, process, folder)) as http:
                ask(http)
                yield Server(port, process.pid, folder, time.perf_counter() - started, http)
        finally:
            process.terminate()
            process.wait()


def _connect(port: int, token: str | None, process: subprocess.Popen[bytes], folder: Path) -> Http:
    while process.poll() is None:
        try:
            return Http(port, token)
        except ConnectionRefusedError:
            time.sleep(0.002)
    raise RuntimeError(f"{process.args!r} did not start:\n{(folder / 'log').read_text()}")

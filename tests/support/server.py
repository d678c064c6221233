"""A real `tensorside serve` process."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

from benchmarks.harness.process_group import kill_group

ROOT = Path(__file__).parents[2]


def clean_environment(**extra):
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("TENSORSIDE_", "AWS_"))}
    return kept | {"PYTHONWARNINGS": "error::DeprecationWarning"} | extra


class Server:
    """Listens on a free loopback port. `prefix` is a command to run it under, such as prlimit."""

    program = (sys.executable, "-m", "app")

    def __init__(self, data_dir, *options, token=None, env=None, prefix=(), cwd=ROOT):
        self.data_dir, self.token, self._cwd = Path(data_dir), token, cwd
        self._command = [*prefix, *self.program, "serve", "--data-dir", data_dir]
        self._command += ["--port", 0, *options, *(["--token", token] if token else [])]
        self._env = clean_environment(**(env or {}))
        self.process = self.http = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            list(map(str, self._command)),
            cwd=self._cwd,
            env=self._env,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,
        )
        wait_until(lambda: "tensorside data" in self.log or self.process.poll() is not None, 60)
        assert self.process.poll() is None, self.log
        self.port = int(re.search(r"listening on +http://[^\s\"]+:(\d+)", self.log)[1])
        self.url = f"http://127.0.0.1:{self.port}"
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)
        assert self.http.get("/healthz").status_code in (200, 403)  # an added dependency may refuse
        return self

    @property
    def log(self):
        return Path(self._log.name).read_text()

    @property
    def worker_pids(self):
        pid = self.process.pid
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        workers = [c for c in children if b"spawn_main" in Path(f"/proc/{c}/cmdline").read_bytes()]
        return [int(worker) for worker in workers] or [pid]

    def stop(self):
        """SIGTERM. Gives the exit status."""
        try:
            self.process.terminate()
            return self.process.wait(15)
        finally:
            self.kill()

    def kill(self):
        """SIGKILL, for the workers too."""
        kill_group(self.process)
        if self.http is not None:
            self.http.close()


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.01)
    return result

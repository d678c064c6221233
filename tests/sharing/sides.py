"""Everyone who holds a side of docs/sharing.md, behind one interface, each in another process."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.support.api import npy, url


class Refused(Exception):
    """Its text is the error's code."""


class Service:
    def __init__(self, server, descriptor):
        self._server, self._descriptor = server, descriptor

    @property
    def pid(self):
        return self._server.process.pid

    def read(self):
        """The version, the least value and the greatest."""
        figures = self._ask("GET", "/stats")
        return figures["version"], figures["min"], figures["max"]

    def fill(self, value):
        values = np.full(self._descriptor["shape"], value, np.float32)
        return self._ask("PUT", "/data?index=...", content=npy(values))["version"]

    def poke(self, value):
        first = ",".join("0" * len(self._descriptor["shape"]))
        return self._ask("PUT", f"/at?index={first}", json={"value": value})["version"]

    def close(self):
        pass

    def _ask(self, method, tail, **body):
        reply = self._server.http.request(method, url(self._descriptor["name"], tail), **body)
        if not reply.is_success:
            raise Refused(reply.json()["code"])
        return reply.json()


class Neighbour:
    """A program that answers commands as examples/neighbour.cpp does."""

    def __init__(self, *command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        self._process = subprocess.Popen(list(map(str, command)), **pipes)
        self.pid = self._process.pid
        assert self._exchange("are you there") == ["error", "invalid_request"]

    @classmethod
    def in_python(cls, server, descriptor, seconds):
        script = Path(__file__).with_name("python_neighbour.py")
        return cls(sys.executable, script, server.url, descriptor["name"], seconds)

    @classmethod
    def in_cpp(cls, program, descriptor, seconds):
        lists = (",".join(map(str, descriptor[key])) for key in ("shape", "strides"))
        numbers = descriptor["size"], descriptor["offset"], *lists, seconds
        return cls(program, descriptor["path"], *numbers)

    def read(self):
        return self._ask("read")

    def fill(self, value):
        return self._ask(f"fill {value}")[0]

    def poke(self, value):
        return self._ask(f"poke {value}")[0]

    def wait(self, after_version):
        return self._ask(f"wait {after_version}")[0]

    def close(self):
        with self._process:
            self._process.kill()

    def _ask(self, command):
        words = self._exchange(command)
        if not words:
            raise ConnectionError("the neighbour has died")
        if words[0] == "error":
            raise Refused(words[1])
        return tuple(map(float, words[1::2]))

    def _exchange(self, command):
        self._process.stdin.write(f"{command}\n".encode())
        return self._process.stdout.readline().decode().split()

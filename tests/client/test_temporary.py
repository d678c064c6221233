"""A private service, and finding one through the environment."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tensorside_client import Client, errors
from tests.support.server import wait_until


def test_it_is_private_and_leaves_nothing(shm_path, monkeypatch, tmp_path):
    monkeypatch.setenv("TENSORSIDE_TOKEN", "for-another")
    monkeypatch.setenv("TENSORSIDE_SOURCE", str(tmp_path))
    with pytest.raises(ZeroDivisionError), Client.temporary(parent=shm_path) as client:
        descriptor = client.load("t", np.ones(2)).descriptor
        assert [folder.stat().st_mode & 0o777 for folder in shm_path.iterdir()] == [0o700]
        with pytest.raises(errors.InvalidRequest, match="--source"):
            client.load("t", source="a.npy")
        raise ZeroDivisionError
    assert not any(shm_path.iterdir()) and not Path("/dev/shm" + descriptor["shm_key"]).exists()
    with pytest.raises(errors.Unreachable):
        client.tensors()


def test_it_ends_with_a_caller_that_is_killed(shm_path):
    script = """if True:
        import os, sys
        from tensorside_client import Client
        with Client.temporary(parent=sys.argv[1]) as client:
            client.load("t", 1)
            os.kill(os.getpid(), 9)
    """
    assert subprocess.run([sys.executable, "-c", script, shm_path]).returncode == -signal.SIGKILL
    wait_until(lambda: not os.listdir(shm_path))


def test_a_service_that_does_not_start_says_why(shm_path):
    with (
        pytest.raises(errors.Unreachable, match="--capacity"),
        Client.temporary("--capacity", "much", parent=shm_path),
    ):
        pass
    assert not any(shm_path.iterdir())


def test_the_environment_and_read_tokens(start_server, monkeypatch):
    server = start_server("--read-token", "look", token="sesame")
    monkeypatch.setenv("TENSORSIDE_TOKEN", "sesame")
    Client(server.url).load("t", [1])
    monkeypatch.setenv("TENSORSIDE_URL", server.url)
    assert Client()["t"].version == 1 and Client().status().release
    with pytest.raises(errors.Unauthorized, match="token= or in TENSORSIDE_TOKEN"):
        Client(server.url.replace("127.0.0.1", "localhost")).tensors()
    tensor = Client(token="look")["t"]
    assert tensor[[0]] == 1 and tensor.compare([1])
    with pytest.raises(errors.Forbidden, match="read"):
        tensor[[0]] = 2

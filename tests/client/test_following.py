"""wait, follow, events and `tensorctl watch`."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import islice

import numpy as np
import pytest

from tensorside_client import Client, Event, errors, waiting


@pytest.fixture
def background():
    with ThreadPoolExecutor(2) as pool:
        yield pool.submit


def requests_for(server, operation):
    pattern = rf'tensorside_requests_total{{operation="{operation}".*}} (\S+)'
    return sum(map(float, re.findall(pattern, server.http.get("/metrics").text)))


def test_a_wait_is_one_request_for_each_version(start_server, background):
    server = start_server()
    tensor = Client(server.url).register("t", shape=[1], dtype="int8")
    assert tensor.wait(0) == 0
    future = background(tensor.wait, 2, 60)
    for _ in range(2):
        assert not wait([future], 0.2).done
        tensor.client.load("t", np.ones(1, np.int8))
    assert (future.result(), tensor.wait(1, 0), tensor.wait(2, 0)) == (2, 2, 2)
    assert requests_for(server, "describe") == 5
    with pytest.raises(TimeoutError, match="version 2, not 9"):
        tensor.wait(9, 0.01)
    tensor.delete()
    with pytest.raises(errors.NotFound):
        tensor.wait()


def test_each_array_comes_with_its_own_version(client, name, background):
    tensor = client.load(name, np.full((4, 1000), 1))

    def write():
        for version in range(2, 201):
            client.load(name, np.full((4, 1000 + version // 50), version), replace=True)

    writing, versions = background(write), []
    for version, row in tensor.follow(index=2):
        assert np.array_equal(row, np.full(1000 + version // 50, version))
        versions.append(version)
        if version == 200:
            break
    writing.result()
    assert versions == sorted(set(versions))
    assert tensor.shape == (4, 1004)


def test_following_awaits_first_contents_and_ends_at_a_delete(
    client, name, background, monkeypatch
):
    monkeypatch.setattr(waiting, "REQUEST_SECONDS", 0.02)
    frames = client.register(name, shape=[], dtype="int64").follow()
    assert not wait([first := background(next, frames)], 0.1).done
    client.load(name, np.array(7))
    assert first.result() == (1, 7)
    client.delete(name)
    client.load(name, np.array(8))  # the same version, of another tensor
    assert next(frames) == (1, 8)
    client.delete(name)
    with pytest.raises(errors.NotFound):
        next(frames)


def test_a_restart_is_bridged_and_a_long_outage_is_not(
    start_server, shm_path, monkeypatch, background
):
    def start():
        return start_server("--uds", shm_path / "socket")

    server, client = start(), Client(f"unix://{shm_path}/socket")
    kept, same, gone = (client.load(name, np.array(1)).descriptor["id"] for name in "abc")
    frames, events = client["a"].follow(), client.events()
    assert next(frames) == (1, 1)
    before = [Event("written", *pair, 1) for pair in zip("abc", (kept, same, gone), strict=True)]
    assert list(islice(events, 4)) == [*before, Event("ready")]
    frame = background(next, frames)
    server.stop()
    server = start()
    client.load("a", np.array(2))
    client.delete("c")
    assert frame.result() == (2, 2)
    assert list(islice(events, 2)) == [
        Event("written", "a", kept, 2),
        Event("deleted", "c", gone, 1),
    ]
    monkeypatch.setattr(waiting, "OUTAGE_SECONDS", 0.05)
    server.kill()
    for source in (frames, events, client.events()):
        with pytest.raises(errors.Unreachable):
            next(source)


def test_tensorctl_prints_each_event_as_it_comes(server, client, name):
    client.load(name, np.array([1, np.nan, 3]))
    command = [sys.executable, "-m", "tensorside_client.cli", "--url", server.url, "watch", name]
    with subprocess.Popen([*command, "--stats", "--count", "2"], stdout=subprocess.PIPE) as process:
        figures = "min 1  max 3  mean 2  std 1  non-finite 1"
        assert process.stdout.readline().decode()[14:] == f"written  {name}  version 1  {figures}\n"
        client.delete(name)
        assert process.stdout.read().decode()[14:] == f"deleted  {name}  version 1\n"
    assert process.returncode == 0

    tensor = client.load(name, np.zeros(1))
    with subprocess.Popen(
        [*command, "--new", "--json", "--count", "1"], stdout=subprocess.PIPE
    ) as process:
        while process.poll() is None:
            tensor[0] = 1
        line = json.load(process.stdout)
    assert line.pop("version") > 1
    assert line == {"event": "written", "name": name, "id": tensor.descriptor["id"]}

"""Neighbours that sleep until a write, and that follow a name through a replace."""

import os
import signal
import subprocess
import sys
from concurrent.futures import wait

import numpy as np
import pytest

from tensorside_client import errors
from tensorside_client.sharing import attachment
from tests.sharing.sides import Refused
from tests.sharing.trailer import write_silently

every_neighbour = pytest.mark.parametrize("kind", ["client", "cpp"])


@pytest.fixture
def tensor(client, name):
    return client.load(name, np.ones(3, np.float32))


def is_asleep(future):
    return not wait([future], 0.1).done


@every_neighbour
def test_a_wait_ends_at_a_write_a_timeout_or_a_delete(kind, join, server, tensor, background):
    side = join(kind, server, tensor.descriptor)
    assert side.wait(0) == 1
    with pytest.raises(Refused, match="timeout"):
        join(kind, server, tensor.descriptor, seconds=0.01).wait(1)
    assert is_asleep(waiting := background(side.wait, 1))
    assert write_silently(tensor.descriptor, 2) == waiting.result() == 2
    assert is_asleep(waiting := background(side.wait, 2))
    tensor.delete()
    assert str(waiting.exception()) == "not_found"


@every_neighbour
def test_a_writer_wakes_sleepers_and_touches_the_file(
    kind, join, server, tensor, background, monkeypatch
):
    monkeypatch.setattr(attachment, "_RECHECK_SECONDS", 0.999)
    writer, shared, path = (
        join(kind, server, tensor.descriptor),
        tensor.attach(),
        tensor.descriptor["path"],
    )
    os.utime(path, (0, 0))
    assert is_asleep(waiting := background(shared.wait, 2, 60))
    assert writer.fill(5) == waiting.result(0.7) == 2
    assert os.stat(path).st_mtime > 0


def test_waiting_inside_a_block_is_refused(tensor):
    with (shared := tensor.attach()).reading(), pytest.raises(RuntimeError, match="outside"):
        shared.wait()


def test_a_wait_can_be_interrupted(server, tensor):
    script = """if True:
        import sys
        from tensorside_client import Client
        shared = Client(sys.argv[1])[sys.argv[2]].attach()
        print(flush=True)
        shared.wait()
    """
    command = [sys.executable, "-c", script, server.url, tensor.name]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in process.communicate(timeout=20)[1]


def test_following_maps_each_new_tensor(client, tensor, name):
    shared, fixed = tensor.attach(follow=True), tensor.attach()
    with shared.reading() as before:
        pass
    client.load(name, np.arange(5), replace=True)
    assert (shared.descriptor["shape"], shared.deleted, fixed.deleted) == ([5], False, True)
    with shared.writing() as array:
        array += 1
    assert client[name].read().tolist() == [1, 2, 3, 4, 5]
    assert before.tolist() == [1, 1, 1]  # its memory is still there
    client.delete(name)
    with pytest.raises(errors.NotFound), shared.reading():
        pass
    client.load(name, np.array([7]))
    with shared.reading() as array:
        assert (array.tolist(), shared.version) == ([7], 1)


def test_threads_serve_on_while_the_shape_keeps_changing(client, tensor, name, background):
    client.load(name, np.full(1, 1), replace=True)
    shared = tensor.attach(follow=True)

    def serve():
        length = 0
        while length < 40:
            with shared.reading() as array:
                assert (array == len(array)).all() and len(array) >= length
                length = len(array)
                assert shared.descriptor["shape"] == [length]

    serving = [background(serve) for _ in range(2)]
    for length in range(2, 41):
        client.load(name, np.full(length, length), replace=True)
    assert [future.result() for future in serving] == [None, None]


@pytest.mark.parametrize("how", ["load", "element", "archive", "replace"])
def test_the_service_wakes_sleepers(how, client, tensor, name, background, monkeypatch):
    monkeypatch.setattr(attachment, "_RECHECK_SECONDS", 0.999)
    assert is_asleep(waiting := background(tensor.attach(follow=True).wait, 2, 60))
    if how == "element":
        tensor[0] = 5
    elif how == "archive":
        client.load_many({name: np.zeros(3, np.float32), f"{name}/other": np.zeros(1)})
    else:
        client.load(name, np.zeros(3 if how == "load" else 4, np.float32), replace=True)
    assert waiting.result(0.7) == 2


def test_a_wait_that_follows_sees_versions_start_again(client, tensor, name):
    shared = tensor.attach(follow=True)
    tensor.delete()
    client.load(name, np.zeros(2))
    assert shared.wait(2, timeout=5) == 1

"""docs/sharing.md, as one set of tests for the service, the client and the C++ example."""

import itertools
import os
import signal
import time
from concurrent.futures import wait
from contextlib import suppress
from fcntl import LOCK_EX, LOCK_SH
from pathlib import Path

import numpy as np
import pytest

from tests.sharing.sides import Refused
from tests.sharing.trailer import (
    DELETED,
    PENDING,
    WRITING,
    can_lock,
    locked,
    map_elements,
    map_trailer,
)
from tests.support.api import fetch, load, ok, register, url
from tests.support.server import wait_until

NEIGHBOURS = ["client", "cpp"]
SIDES = ["service", *NEIGHBOURS]
every_side = pytest.mark.parametrize("kind", SIDES)

SHAPE = [1, 256, 256, 16]  # too large for the service to read or write out of turn
PADDING = [[0, 0], [1, 2], [3, 0], [0, 1]]


@pytest.fixture
def tensor(http, name):
    """At version 1, with 1 in every element and in the padding."""
    yield register(http, name, dtype="float32", shape=SHAPE, padding=PADDING, fill=1)
    http.delete(url(name))


def refusal(action, *arguments):
    with pytest.raises(Refused) as caught:
        action(*arguments)
    return str(caught.value)


def is_waiting(future):
    return not wait([future], 0.2).done


def freeze_in_mid_write(writer, tensor, background):
    """Stops the writer with the buffer part old and part new. Gives the version and new value."""
    trailer, elements = map_trailer(tensor), map_elements(tensor)

    def write_for_ever():
        for value in itertools.count(int(trailer["version"]) + 1):
            writer.fill(value)

    def is_mixed():
        return elements[0, 0, 0, 0] != elements[-1, -1, -1, -1]

    def threads_stopped():
        tasks = Path(f"/proc/{writer.pid}/task").glob("*/stat")
        with suppress(FileNotFoundError, ProcessLookupError):  # a thread has just ended
            return all(task.read_text().rpartition(")")[2].split()[0] == "T" for task in tasks)

    writing, deadline = background(write_for_ever), time.monotonic() + 60
    while time.monotonic() < deadline and not writing.done():
        time.sleep(0.0003)
        if is_mixed():
            os.kill(writer.pid, signal.SIGSTOP)
            wait_until(threads_stopped)
            if is_mixed():
                return int(trailer["version"]), float(elements.max())
            os.kill(writer.pid, signal.SIGCONT)
    os.kill(writer.pid, signal.SIGKILL)
    pytest.fail(f"the writer was never caught in mid-write: {writing.exception()}")


def test_the_file_is_as_documented(tensor, http, name):
    values = np.random.default_rng(0).random(SHAPE, np.float32)
    elements, trailer = map_elements(tensor), map_trailer(tensor)
    load(http, name, values)
    assert np.array_equal(elements, values)
    assert trailer.tolist() == (b"TSIDEBUF", 1, 0, 2, 0, 0, tensor["size"], 0, 0)
    assert os.path.getsize(tensor["path"]) == -(-tensor["size"] // 64) * 64 + 64


@every_side
def test_all_see_a_write_and_its_version(kind, join, server, tensor):
    writer, service = join(kind, server, tensor), join("service", server, tensor)
    assert writer.fill(2.5) == 2
    assert writer.read() == service.read() == (2, 2.5, 2.5)
    assert writer.poke(-4) == 3
    point = ok(server.http.get(url(tensor["name"], "/at?h=0&w=0&c=0"))).json()
    assert point == {"value": -4, "version": 3}
    assert service.fill(7) == 4
    assert writer.read() == (4, 7, 7)
    buffer = np.fromfile(tensor["path"], np.float32, tensor["size"] // 4)
    assert np.array_equal(buffer, np.pad(np.full(SHAPE, 7), PADDING, constant_values=1).ravel())
    assert can_lock(tensor)


@every_side
def test_nothing_is_read_before_the_first_write(kind, join, server, name):
    side = join(kind, server, register(server.http, name, dtype="float32", shape=[3]))
    assert refusal(side.read) == "not_loaded"
    assert side.poke(5) == 1
    assert side.read() == (1, 0, 5)


@every_side
def test_a_sub_tensor_shares_its_parents_version(kind, join, server, name):
    register(server.http, name, dtype="float32", shape=[4, 5], fill=1)
    box = register(server.http, f"{name}/box", parent=name, origin=[1, 2], shape=[2, 2])
    assert join(kind, server, box).fill(3) == 2
    expected = np.ones((4, 5))
    expected[1:3, 2:4] = 3
    assert np.array_equal(fetch(server.http, name), expected)


@every_side
def test_readers_share_the_lock_and_writers_wait(kind, join, server, tensor, background):
    side = join(kind, server, tensor)
    with locked(tensor, LOCK_SH):
        assert side.read() == (1, 1, 1)
        assert is_waiting(writing := background(side.fill, 2))
        assert (map_elements(tensor) == 1).all()
    assert writing.result() == 2
    with locked(tensor, LOCK_EX):
        assert is_waiting(reading := background(side.read))
    assert reading.result() == (2, 2, 2)


@every_side
def test_a_lock_that_is_kept_gives_busy(kind, join, server, start_server, name):
    if kind == "service":
        server = start_server("--max-lock-seconds", 0.2)
    tensor = register(server.http, name, dtype="float32", shape=[3], fill=1)
    side = join(kind, server, tensor, seconds=0.2)
    with locked(tensor, LOCK_EX):
        assert refusal(side.read) == refusal(side.fill, 2) == "busy"
    assert side.read() == (1, 1, 1)


@every_side
def test_a_waiter_claims_the_turnstile_and_leaves_it(kind, join, server, tensor, background):
    side, trailer, before = join(kind, server, tensor), map_trailer(tensor), time.time_ns()
    with locked(tensor, LOCK_SH):
        writing = background(side.fill, 2)
        wait_until(lambda: trailer["waiter_until_ns"] > time.time_ns())
        assert before <= trailer["waiter_since_ns"] <= time.time_ns()
    assert writing.result() == 2
    assert (trailer["waiter_since_ns"], trailer["waiter_until_ns"]) == (0, 0)


@every_side
def test_an_older_claim_goes_first_until_it_lapses(kind, join, server, tensor):
    side, trailer = join(kind, server, tensor), map_trailer(tensor)
    for action in (side.read, lambda: side.fill(2), side.read):
        lapses = time.time_ns() + 200_000_000
        trailer["waiter_since_ns"], trailer["waiter_until_ns"] = 1, lapses
        action()
        assert time.time_ns() >= lapses
    trailer["waiter_until_ns"] = time.time_ns() + 10**15  # from before the clock was put back
    assert side.read() == (2, 2, 2)


@pytest.mark.parametrize("third", NEIGHBOURS)
def test_racing_sides_see_whole_versions_that_neither_repeat_nor_skip(
    third, join, server, tensor, background
):
    def work(side, first_value):
        written, seen = {}, []
        for value in range(first_value, first_value + 25):
            written[side.fill(value)] = value
            seen += [side.read(), side.read()]
        return written, seen

    sides = [join(kind, server, tensor) for kind in ("service", "client", third)]
    futures = [background(work, side, 100 * number) for number, side in enumerate(sides, 1)]
    results = [future.result() for future in futures]
    values = {version: value for written, _ in results for version, value in written.items()}
    assert sorted(values) == list(range(2, 2 + 25 * len(sides)))
    for version, low, high in itertools.chain.from_iterable(seen for _, seen in results):
        assert low == high == values[version]


@every_side
@pytest.mark.parametrize("victim", NEIGHBOURS)
def test_a_killed_neighbour_leaves_it_torn_until_a_whole_write(
    victim, kind, join, server, tensor, background
):
    side, writer = join(kind, server, tensor), join(victim, server, tensor)
    assert side.read() == (1, 1, 1)
    version, _ = freeze_in_mid_write(writer, tensor, background)
    assert is_waiting(reading := background(side.read))
    os.kill(writer.pid, signal.SIGKILL)
    assert refusal(reading.result) == refusal(side.poke, 5) == refusal(side.read) == "torn"
    assert map_trailer(tensor)["state"] == WRITING
    assert side.fill(-3) == version + 1
    assert side.read() == join("service", server, tensor).read() == (version + 1, -3, -3)


@every_side
def test_a_load_whose_service_was_killed_is_seen_whole(kind, join, start_server, background):
    server = start_server()
    tensor = register(server.http, "t", dtype="float32", shape=SHAPE, padding=PADDING, fill=1)
    side = join(kind, server, tensor)
    assert side.read() == (1, 1, 1)
    version, value = freeze_in_mid_write(join("service", server, tensor), tensor, background)
    server.kill()
    assert map_trailer(tensor)["state"] == PENDING
    if kind == "service":
        server.start()
        reading = background(side.read)
    else:
        assert is_waiting(reading := background(side.read))
        server.start()
    assert reading.result() == (version + 1, value, value)


@pytest.mark.parametrize("kind", NEIGHBOURS)
def test_a_neighbour_does_not_write_over_an_unfinished_load(kind, join, server, tensor):
    side, trailer = join(kind, server, tensor, seconds=0.1), map_trailer(tensor)
    trailer["state"] = PENDING
    assert refusal(side.read) == refusal(side.fill, 2) == "busy"
    assert can_lock(tensor)
    trailer["state"] = 0
    assert side.read() == (1, 1, 1)


@pytest.mark.parametrize("kind", NEIGHBOURS)
def test_a_neighbour_works_on_through_a_restart(kind, join, start_server):
    server = start_server()
    tensor = register(server.http, "t", dtype="float32", shape=[5], fill=1)
    side, service = join(kind, server, tensor), join("service", server, tensor)
    assert server.stop() == 0
    assert side.fill(2) == 2
    assert side.read() == (2, 2, 2)
    server.start()
    assert service.read() == (2, 2, 2)
    assert service.fill(3) == 3
    assert side.read() == (3, 3, 3)


@every_side
def test_a_delete_is_noticed(kind, join, server, tensor):
    side, trailer = join(kind, server, tensor), map_trailer(tensor)
    assert side.read() == (1, 1, 1)
    ok(server.http.delete(url(tensor["name"])))
    assert trailer["state"] == DELETED
    assert refusal(side.read) == refusal(side.fill, 2) == refusal(side.poke, 2) == "not_found"


@pytest.mark.parametrize("kind", NEIGHBOURS)
def test_a_replaced_tensor_is_a_deleted_one(kind, join, server, tensor):
    side = join(kind, server, tensor)
    assert load(server.http, tensor["name"], np.zeros(3), replace=True)["path"] != tensor["path"]
    assert refusal(side.read) == "not_found"


@pytest.mark.parametrize("how", ["by name", "by prefix", "replaced"])
def test_a_shared_memory_name_goes_with_its_tensor(how, http, name, tensor):
    link = Path("/dev/shm", tensor["shm_key"].removeprefix("/"))
    box = register(http, f"box-{name}", parent=name, origin=[0, 0, 0, 0], shape=[1, 1, 1, 1])
    assert box["shm_key"] == tensor["shm_key"]
    ok(http.delete(url(box["name"])))
    assert link.samefile(tensor["path"])
    if how == "replaced":
        load(http, name, np.zeros(3), replace=True)
    else:
        ok(http.delete(url(name) if how == "by name" else f"/v1/tensors?prefix={name}"))
    assert not link.exists()
    assert not os.path.exists(tensor["path"])

"""Several buffers at once, through `together` and through the C header."""

import shutil
import subprocess
from concurrent.futures import wait
from fcntl import LOCK_EX, LOCK_SH
from pathlib import Path

import numpy as np
import pytest

from tensorside_client import errors
from tensorside_client.sharing import together
from tests.sharing.trailer import WRITING, can_lock, locked, map_trailer
from tests.support.server import wait_until


@pytest.fixture(scope="session")
def move_in_c(tmp_path_factory):
    if shutil.which("gcc") is None:
        pytest.skip("include/tensorside.h needs gcc, which is not installed")
    program = tmp_path_factory.mktemp("c") / "move"
    flags = "-std=c99", "-pedantic", "-O2", "-Wall", "-Wextra", "-Wconversion", "-Werror"
    subprocess.run(["gcc", *flags, "-o", program, Path(__file__).with_name("move.c")], check=True)

    def move(source, target, count=1, seconds=60):
        arguments = count, seconds, source.descriptor["path"], target.descriptor["path"]
        return subprocess.check_output([program, *map(str, arguments)], text=True).split()[0]

    return move


def move_in_python(source, target, count=1, seconds=60):
    source, target = source.attach(seconds), target.attach(seconds)
    try:
        for _ in range(count):
            with together(source.writing(), target.writing()) as (less, more):
                less -= 1
                more += 1
    except errors.TensorsideError as error:
        return error.code
    except RuntimeError:
        return "invalid_request"
    return "ok"


@pytest.fixture(params=["client", "c"])
def move(request):
    return move_in_python if request.param == "client" else request.getfixturevalue("move_in_c")


@pytest.fixture
def pair(client, name):
    return [client.register(f"{name}/{key}", shape=[], dtype="int64", fill=0) for key in "ab"]


def test_opposite_orders_neither_deadlock_nor_lose_an_update(move, move_in_c, pair, background):
    a, b = pair
    movers = [background(move, a, b, 1500), background(move_in_c, b, a, 1000)]
    movers.append(background(move_in_python, b, a, 200))
    first, second = a.attach(60), b.attach(60)
    while not all(mover.done() for mover in movers):
        with together(second.reading(), first.reading()) as (x, y):
            assert x == -y
    assert [mover.result() for mover in movers] == ["ok"] * 3
    assert (a.read(), b.read(), a.version) == (-300, 300, 2701)


def test_no_lock_is_held_while_another_is_waited_for(move, pair, background):
    a, b = pair
    with locked(b.descriptor, LOCK_SH):
        moving = background(move, a, b)
        wait_until(lambda: map_trailer(b.descriptor)["waiter_until_ns"])
        with a.attach(5).writing() as array:
            array[...] = 10
        assert not moving.done()
    assert (moving.result(), a.read(), b.read()) == ("ok", 9, 1)


def test_one_who_nests_its_locks_is_not_kept_out_by_the_claims(move, pair, background):
    a, b = pair
    with a.attach(5).reading():
        with locked(b.descriptor, LOCK_SH):
            moving = background(move, a, b)
            wait_until(lambda: map_trailer(b.descriptor)["waiter_until_ns"])
        with b.attach(5).reading() as array:
            assert array == 0
    assert moving.result() == "ok"


def test_a_refusal_changes_none_of_them(move, pair):
    a, b = pair
    with locked(b.descriptor, LOCK_EX):
        assert move(a, b, seconds=0.05) == "busy"
    map_trailer(b.descriptor)["state"] = WRITING
    assert move(a, b) == "torn"
    assert move(a, a) == "invalid_request"
    b.delete()
    assert (a.read(), a.version, can_lock(a.descriptor)) == (0, 1, True)
    assert map_trailer(a.descriptor)["waiter_until_ns"] == 0


def test_an_input_that_cannot_be_read_tears_no_output(client, name, pair):
    empty, output = client.register(name, shape=[2], dtype="int8").attach(), pair[0].attach()
    with pytest.raises(errors.NotLoaded), together(output.writing(), empty.reading()):
        pass
    assert pair[0].read() == 0


def test_an_exception_tears_the_outputs_and_frees_every_lock(pair):
    a, b = (tensor.attach() for tensor in pair)
    with pytest.raises(KeyError), together(a.reading(), a.reading(), b.writing()):
        raise KeyError
    assert all(can_lock(tensor.descriptor) for tensor in pair)
    assert pair[0].read() == 0
    with pytest.raises(errors.Torn):
        pair[1].read()


def test_a_run_is_reloaded_under_a_neighbour_that_holds_all_of_it(client, name, background):
    def load(value):
        run = {str(number): np.full(4, value) for number in range(8)}
        return client.load_many(run, prefix=f"{name}/").loaded

    layers = [tensor.attach(5) for tensor in reversed(load(0))]
    loading = background(lambda: [load(value) for value in range(1, 20)])
    while not wait([loading], 0).done:
        with together(*(layer.reading() for layer in layers)) as arrays:
            assert len(np.unique(arrays)) == 1
    assert len(loading.result()) == 19

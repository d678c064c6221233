"""What attach() adds to the protocol: arrays, exceptions, threads, forks and sub-tensors."""

import gc
import os
import subprocess
import sys
import threading
from fcntl import LOCK_SH
from pathlib import Path

import numpy as np
import pytest

from core.dtypes import DTYPES
from tensorside_client import Client, errors
from tensorside_client.sharing import Shared
from tests.sharing.trailer import can_lock, map_trailer
from tests.support.api import assert_same
from tests.support.dtypes import random_bits


@pytest.fixture
def tensor(client, name):
    return client.register(name, shape=[4, 6], dtype="int32", fill=1)


def tear(shared):
    with pytest.raises(ZeroDivisionError), shared.writing() as array:
        array[0] = 9
        raise ZeroDivisionError


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3, 5)])
def test_the_array_is_the_tensor(client, name, dtype, shape):
    first, second = (random_bits(np.random.default_rng(s), shape, DTYPES[dtype]) for s in (0, 1))
    tensor = client.register(name, shape=shape, dtype=dtype, padding=[[1, 2]] * len(shape))
    shared = tensor.attach()
    client.load(name, first)
    with shared.reading() as array:
        assert_same(array, first)
    with shared.writing() as array:
        array[...] = second
    assert_same(tensor.read(), second)


def test_every_block_gives_the_same_memory_and_only_writing_can_change_it(tensor):
    shared = tensor.attach()
    with shared.reading() as read, pytest.raises(ValueError, match="read-only"):
        read[0] = 5
    with shared.writing() as written:
        assert read.ctypes.data == written.ctypes.data == shared.address
    with pytest.raises(ValueError, match="read-only"):
        written[0] = 5


def test_an_exception_inside_writing_is_no_whole_write(tensor):
    tear(shared := tensor.attach())
    assert shared.version == 1
    for attempt in (tensor.read, shared.reading().__enter__, shared.writing().__enter__):
        with pytest.raises(errors.Torn):
            attempt()
        assert can_lock(tensor.descriptor)
    with pytest.raises(KeyboardInterrupt), shared.writing(whole=True):
        raise KeyboardInterrupt
    with pytest.raises(errors.Torn):
        tensor.read()
    with shared.writing(whole=True) as array:
        array[...] = 3
    assert (tensor.version, tensor.read().tolist()) == (2, [[3] * 6] * 4)


def test_all_of_a_sub_tensor_does_not_repair_its_parent(client, tensor, name):
    box = client.register(f"{name}/box", parent=tensor, origin=[1, 1], shape=[2, 2])
    tear(tensor.attach())
    with pytest.raises(errors.Torn, match="outermost"), box.attach().writing(whole=True):
        pass


def test_overlapping_elements_are_read_only(client, name):
    shared = client.register(name, shape=[3, 2], dtype="int8", strides=[0, 1], fill=4).attach()
    with pytest.raises(errors.ReadOnly), shared.writing():
        pass
    with shared.reading() as array:
        assert array.tolist() == [[4, 4]] * 3


def test_reading_nests_and_nothing_else_does(tensor):
    shared = tensor.attach()
    with shared.reading():
        with shared.reading():
            pass
        with pytest.raises(RuntimeError, match="already"), shared.writing():
            pass
        assert not can_lock(tensor.descriptor)
    with shared.writing():
        for block in (shared.reading(), shared.writing()):
            with pytest.raises(RuntimeError, match="already"), block:
                pass
        assert not can_lock(tensor.descriptor, LOCK_SH)
    assert can_lock(tensor.descriptor)
    assert tensor.version == 2


def test_one_thread_does_not_release_the_lock_of_another(tensor, background):
    shared = tensor.attach(timeout=0.05)

    def use(block):
        with block():
            pass

    with shared.reading():
        background(use, shared.reading).result()
        assert not can_lock(tensor.descriptor)
        with pytest.raises(errors.Busy):
            background(use, shared.writing).result()


def test_threads_lose_no_update(client, name, background):
    shared = client.register(name, shape=[100_000], dtype="int32", fill=0).attach(timeout=60)

    def work():
        for _ in range(100):
            with shared.writing() as array:
                array += 1
            with shared.reading() as array:
                assert array.min() == array.max() == shared.version - 1

    for future in [background(work) for _ in range(4)]:
        future.result()
    assert (client[name].read() == 400).all()


def test_a_forked_child_has_a_lock_of_its_own(server, tensor):
    script = """if True:
        import os, sys
        from tensorside_client import Client, errors
        shared = Client(sys.argv[1])[sys.argv[2]].attach(timeout=0.05)

        def is_locked():
            try:
                with Client(sys.argv[1])[sys.argv[2]].attach(timeout=0).reading():
                    return False
            except errors.Busy:
                return True

        with shared.writing():
            if child := os.fork():
                assert os.waitpid(child, 0)[1] == 0 and is_locked()
        if not child:  # it has left the parent's block, which must change nothing
            try:
                shared.reading().__enter__()
            except errors.Busy:
                os._exit(0)
            os._exit(1)
    """
    subprocess.run([sys.executable, "-c", script, server.url, tensor.name], check=True)
    assert (tensor.version, tensor[0, 0]) == (2, 1)


def test_waiting_for_a_version_or_a_delete(tensor, background):
    shared = tensor.attach()
    assert shared.wait(1) == 1
    with pytest.raises(TimeoutError, match="version 1, not 2"):
        shared.wait(timeout=0.01)
    waiting = background(shared.wait, 2, 60)
    tensor[0] = 2
    assert waiting.result() == 2
    waiting = background(shared.wait, 3, 60)
    assert not shared.deleted
    tensor.delete()
    assert isinstance(waiting.exception(), errors.NotFound)
    assert shared.deleted
    with pytest.raises(errors.NotFound):  # in a thread that has not opened the file yet
        background(lambda: shared.reading().__enter__()).result()


def test_a_sub_tensor_learns_of_its_own_delete_and_of_no_other(client, tensor, name):
    def box(suffix):
        return client.register(name + suffix, parent=tensor, origin=[0, 0], shape=[1, 2])

    kept, gone, parent = box("/kept").attach(), box("/gone").attach(), tensor.attach()
    with gone.reading():
        pass
    client.delete(f"{name}/gone")
    box("/gone")  # the name again, but another tensor
    for block in (gone.reading(), gone.writing()):
        with pytest.raises(errors.NotFound), block:
            pass
    with kept.reading() as array, parent.reading():
        assert array.tolist() == [[1, 1]]


def test_a_sub_tensor_works_on_while_the_service_cannot_be_asked(start_server):
    server = start_server()
    client = Client(server.url)
    client.register("parent", shape=[4], dtype="int8", fill=7)
    kept, _ = (client.register(name, parent="parent", shape=[2]).attach() for name in "ab")
    client.delete("b")
    server.stop()
    with kept.reading() as array:
        assert array.tolist() == [7, 7]


def test_closing_frees_everything_but_not_under_an_array(tensor):
    path = tensor.descriptor["path"]

    def references():
        opened = [os.path.realpath(fd) for fd in Path("/proc/self/fd").iterdir()]
        return opened.count(path), path in Path("/proc/self/maps").read_text()

    with tensor.attach() as shared:
        thread = threading.Thread(target=lambda: shared.reading().__enter__())
        thread.start()
        thread.join()
        assert can_lock(tensor.descriptor)  # a thread's lock ends with it
        with shared.reading() as array:
            pass
    assert array.sum() == 24
    with pytest.raises(ValueError, match="closed"):
        shared.reading()
    del array
    gc.collect()
    assert references() == (0, False)


@pytest.mark.parametrize(("field", "words"), [("format", "format 2"), ("size_bytes", "trailer")])
def test_a_file_of_another_kind_is_left_alone(tensor, field, words):
    map_trailer(tensor.descriptor)[field] = 2
    with pytest.raises(errors.Damaged, match=words):
        Shared(tensor.descriptor, lambda: tensor.descriptor, timeout=1, follow=False)


def test_a_file_on_another_host_is_explained(tensor, tmp_path):
    tensor.descriptor["path"] = str(tmp_path / "elsewhere")
    with pytest.raises(errors.NotFound, match="service's host"):
        Shared(tensor.descriptor, lambda: tensor.descriptor, timeout=1, follow=False)

"""examples/triton. Most of it needs TRITON_VENV: see docs/inference-servers.md."""

import os
import re
import runpy
import socket
import subprocess
import sys
from contextlib import suppress

import httpx
import numpy as np
import pytest

from tensorside_client import errors
from tests.support.api import assert_same, counting
from tests.support.server import ROOT, clean_environment, wait_until

EXAMPLE = ROOT / "examples/triton"
TABLE = counting((6, 4))

example = runpy.run_path(EXAMPLE / "shared_triton.py")
Triton, TritonError = example["Triton"], example["TritonError"]


@pytest.fixture
def no_triton():
    """The URL of a port that is ours, and on which nothing listens."""
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{sock.getsockname()[1]}"


@pytest.fixture(scope="module")
def triton_url():
    if not (venv := os.environ.get("TRITON_VENV")):
        pytest.skip("TRITON_VENV does not name an environment with nvidia-pytriton")
    with socket.create_server(("127.0.0.1", 0)) as sock:
        port = sock.getsockname()[1]
    url = f"http://127.0.0.1:{port}"

    def is_ready():
        assert process.poll() is None
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/v2/health/ready", trust_env=False).is_success

    with subprocess.Popen([EXAMPLE / "start_triton.sh", venv, str(port)]) as process:
        try:
            wait_until(is_ready, 120)
            yield url
        finally:
            process.terminate()


@pytest.fixture
def look_up(client, triton_url, name):
    """look_up(table) gives a function that makes the request, and the tensor of its rows."""
    with Triton(triton_url) as triton:

        def prepare(table, rows_shape=(2, 4)):
            ids = client.load(f"{name}/ids", np.array([2, 0]))
            rows = client.register(f"{name}/rows", dtype="float32", shape=rows_shape)
            inputs = {"table": triton.share(table), "ids": triton.share(ids)}
            outputs = {"rows": triton.share(rows)}
            return lambda: triton.infer("lookup", inputs, outputs), rows

        yield prepare


def swap_table(server, triton_url):
    command = [sys.executable, EXAMPLE / "swap_table.py", "--rows=4096", "--requests=100"]
    command += [f"--service={server.url}", f"--triton={triton_url}"]
    return subprocess.run(command, env=clean_environment(), capture_output=True, text=True)


def test_a_padded_tensor_is_refused(client, no_triton, name):
    padded = client.register(name, dtype="float32", shape=TABLE.shape, padding="auto")
    with Triton(no_triton) as triton, pytest.raises(TritonError, match="not contiguous"):
        triton.share(padded)


def test_a_data_folder_outside_dev_shm_is_refused(start_server, no_triton, tmp_path):
    result = swap_table(start_server(data_dir=tmp_path), no_triton)
    assert result.returncode == 1
    assert "--data-dir" in result.stderr


def test_without_triton_it_says_so_and_leaves_no_tensor(server, client, no_triton):
    result = swap_table(server, no_triton)
    assert result.stderr.startswith(f"swap_table: no answer from Triton at {no_triton}")
    assert client.tensors("triton-") == []


def test_triton_follows_loads_and_not_a_deleted_table(look_up, client, name):
    request, rows = look_up(client.load(name, TABLE))
    for table in (TABLE, -TABLE):
        client.load(name, table)
        request()
        assert_same(np.asarray(rows), table[[2, 0]])
    client.delete(name)
    with pytest.raises(errors.NotFound):
        request()
    assert rows.version == 2


def test_a_sub_tensor_is_read_at_its_offset(look_up, client, name):
    parent = client.load(name, TABLE)
    request, rows = look_up(
        client.register(f"{name}/part", parent=parent, origin=(2, 0), shape=(3, 4))
    )
    request()
    assert_same(np.asarray(rows), TABLE[2:][[2, 0]])


@pytest.mark.parametrize("rows_shape", [(3, 4), (4, 2), (1, 4)])
def test_an_output_of_another_shape_is_never_read_as_a_result(look_up, client, name, rows_shape):
    request, rows = look_up(client.load(name, TABLE), rows_shape)
    with pytest.raises(TritonError, match="rows"):
        request()
    with pytest.raises(errors.Torn):
        np.asarray(rows)


def test_no_input_is_torn_under_the_lock(server, triton_url):
    result = swap_table(server, triton_url)
    assert result.returncode == 0, result.stderr
    assert re.search(r"rows\[3, 5\] is (\S+), and table\[ids\[3\], 5\] is \1\n", result.stdout)
    locked = re.findall(r"^lock.* (\d+) of 100 torn, (\d+) tables", result.stdout, re.MULTILINE)
    assert [(int(torn), int(seen) > 1) for torn, seen in locked] == [(0, True)] * 2
    assert httpx.get(f"{triton_url}/v2/systemsharedmemory/status", trust_env=False).json() == []

import json
import os
import pty
import signal
import subprocess
import sys
import termios
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from tests.support.api import assert_same, counting, npy
from tests.support.server import clean_environment, wait_until

TENSORCTL = Path(sys.executable).with_name("tensorctl")
ARRAY = counting((1, 4, 5, 3))


@pytest.fixture
def tensorctl(server, tmp_path):
    """Runs it in tmp_path and checks its exit code. Gives its output, then its errors, as text."""

    def run(*arguments, code=0, env=None, **options):
        done = subprocess.run(
            [TENSORCTL, *map(str, arguments)],
            cwd=tmp_path,
            env=clean_environment(**{"TENSORSIDE_URL": server.url} | (env or {})),
            capture_output=True,
            **options,
        )
        assert done.returncode == code and b"Traceback" not in done.stderr, done
        return (done.stdout + done.stderr).decode(errors="surrogateescape")

    return run


@pytest.fixture
def tensor(client, name):
    return client.load(name, ARRAY, layout="NHWC")


def test_a_tensors_life(tensorctl, name, tmp_path):
    np.save(tmp_path / f"{name}.npy", ARRAY)
    loaded = tensorctl("load", f"{name}.npy", "--layout", "NHWC")
    assert loaded.splitlines()[1].split() == [name, "float32", "1×4×5×3", "NHWC", "240", "B", "1"]
    assert tensorctl("ls", name) == loaded
    descriptor = json.loads(tensorctl("info", name, "--json"))
    assert json.loads(tensorctl("--json", "ls", name)) == [descriptor]
    assert descriptor["path"] in tensorctl("info", name)
    assert tensorctl("at", name, "h=1", "w=2", "c=0") == "22.0\n"
    assert json.loads(tensorctl("at", name, "--json", "index=0,1,2,0")) == {
        "value": 22,
        "version": 1,
    }
    assert tensorctl("rm", name) == "deleted 1 tensor\n"
    assert "[not_found]" in tensorctl("info", name, code=3)


def test_at_is_exact(tensorctl, client, name):
    client.load(name, np.float32([0.1, np.nan]))
    assert float(tensorctl("at", name, "index=0")) == float(np.float32(0.1))
    assert json.loads(tensorctl("at", name, "index=1", "--json"))["value"] == "NaN"


def test_get(tensorctl, tensor, name, tmp_path):
    assert tensorctl("get", name) == f"{name}.npy\n"
    assert_same(np.load(tmp_path / f"{name}.npy"), ARRAY)
    assert "exists" in tensorctl("get", name, code=2)
    tensorctl("get", name, "-o", f"{name}.npy", "h=1:3", "--layout", "CHW")
    assert_same(np.load(tmp_path / f"{name}.npy"), ARRAY[0, 1:3].transpose(2, 0, 1))
    piped = tensorctl("get", name, "-o", "-", "--format", "raw")
    assert piped.encode(errors="surrogateescape") == ARRAY.tobytes()
    assert json.loads(tensorctl("get", name, "index=0,-1,-1", "--json"))["values"] == [58, 59, 60]
    assert "missing/a.npy" in tensorctl("get", name, "-o", "missing/a.npy", code=7)
    tensorctl("get", name, "c=9", "-o", "refused.npy", code=4)
    assert os.listdir(tmp_path) == [f"{name}.npy"]


def test_names_stay_text(tensorctl, client, name, tmp_path):
    odd = f"-/../[red]{name}[/red] %s {{0}} 层"
    client.load(odd, ARRAY)
    for command in ("ls", "info", "stats"):
        assert odd in tensorctl(command, "--", odd)
    assert "\\u5c42" in tensorctl("ls", "--", odd, env={"PYTHONIOENCODING": "ascii"})
    assert (tmp_path / tensorctl("get", "--", odd).strip()).parent == tmp_path
    np.save(tmp_path / "a.npy", 1)
    (tmp_path / "\x1b[2J.txt").touch()
    shown = tensorctl("load", ".", "--prefix", name) + tensorctl("load", "\x1b[2J", code=7)
    assert "\x1b" not in shown and shown.count("\\x1b[2J") == 2


def test_loading_files_archives_folders_and_pipes(tensorctl, client, name, tmp_path):
    (tmp_path / "folder").mkdir()
    np.save(tmp_path / "folder/a.npy", ARRAY)
    np.save(tmp_path / "b.npy", ARRAY)
    np.savez(tmp_path / "model.npz", c=ARRAY, words=np.array("text"))
    found = json.loads(
        tensorctl("load", "folder", "b.npy", "model.npz", "--prefix", name, "--json")
    )
    assert [tensor["name"] for tensor in found["loaded"]] == [name + x for x in "abc"]
    assert [member["name"] for member in found["skipped"]] == ["words"]
    zeros = npy(np.zeros((4, 5)))
    tensorctl("load", "-", "--name", f"{name}b", "--cast", "-s", "index=0,...,1", input=zeros)
    assert_same(client[f"{name}b"].read(), ARRAY * np.float32([1, 0, 1]))
    tensorctl("load", "b.npy", "--prefix", name, "--if-version", 0, code=4)


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["a.npy", "missing.npy"], 7),
        (["a.npy", "./a.npy"], 2),
        (["a.npy", ".", "--name", "x"], 2),
        ([".", "-s", "c=1"], 2),
        (["a.npy", "-s", "c=1", "-s", "c=2"], 2),
        (["a.npy", "--lay", "NHWC"], 2),
    ],
)
def test_an_unclear_load_loads_nothing(tensorctl, client, name, tmp_path, arguments, code):
    np.save(tmp_path / "a.npy", ARRAY)
    tensorctl("load", *arguments, "--prefix", name, code=code)
    assert client.tensors(name) == []


def test_rm(tensorctl, client, tensor, name):
    client.register(f"{name}/box", parent=tensor, shape=[1, 1, 1, 1])
    client.load_many({"a": 1, "b": 2}, prefix=f"{name}/many/")
    tensorctl("rm", f"{name}/box", f"{name}/typo", code=3)
    tensorctl("rm", "--prefix", "", code=4)
    tensorctl("rm", code=2)
    assert "in_use" in tensorctl("rm", name, code=4)
    assert json.loads(tensorctl("rm", "--prefix", f"{name}/many/", "--json")) == {"deleted": 2}
    assert tensorctl("rm", name, f"{name}/box") == "deleted 2 tensors\n"
    tensorctl("rm", "--prefix", name, code=3)
    assert tensorctl("rm", "-f", name) == "deleted 0 tensors\n"


def test_rm_takes_a_damaged_tensor(tensorctl, client, name):
    os.truncate(client.register(name, shape=[9], dtype="int8").descriptor["path"], 0)
    assert "damaged" in tensorctl("ls", name)
    tensorctl("rm", name)
    assert name not in client


def test_stats_tells_what_is_wrong(tensorctl, client, name):
    broken = ARRAY.copy()
    broken[0, 1, 2, :2] = np.nan, -np.inf
    arrays = {"fine": ARRAY, "broken": broken, "dead": ARRAY * 0, "stuck": ARRAY**0, "empty": []}
    client.load_many(arrays, prefix=name, layout="NHWC")
    client.register(f"{name}unwritten", shape=[2], dtype="int8")
    lines = tensorctl("stats", "--prefix", name).splitlines()[1:]
    assert [line.split()[0] for line in lines] == [name + key for key in [*arrays, "unwritten"]]
    assert lines[0].split()[3:] == ["1", "60", "30.5", f"{ARRAY.std():.4g}", "0%", "█" * 10]
    nan = "1 NaN, 1 -inf! first at (n=0, h=1, w=2, c=0)"
    for line, end in zip(
        lines[1:], [nan, "all zero", "constant", "empty", "not loaded"], strict=True
    ):
        assert line.endswith(end)
    tensorctl("stats", f"{name}unwritten", code=4)
    more = tensorctl("stats", f"{name}broken", "--by", "c", "--top", 1).splitlines()[2:]
    assert [("NaN" in line, "-inf" in line) for line in more[:3]] == [(1, 0), (0, 1), (0, 0)]
    assert more[3].endswith("60.0 at (n=0, h=3, w=4, c=2)")
    [found] = json.loads(tensorctl("stats", f"{name}broken", "-s", "c=0", "--json"))
    assert (found["count"], found["first_nonfinite"]) == (20, [0, 1, 2, 0])


def test_comparing_a_tensor(tensorctl, client, tensor, name, tmp_path):
    changed = ARRAY.copy()
    changed[0, 3, 1, 2] += 0.5
    client.load(f"{name}2", changed, layout="NHWC")
    np.save(tmp_path / "same.npy", ARRAY.transpose(0, 3, 1, 2))
    assert tensorctl("compare", name, "same.npy", "--layout", "NCHW") == "close: 60 elements\n"
    assert "--layout NCHW" in tensorctl("compare", name, "same.npy", code=1)
    shown = tensorctl("compare", name, f"{name}2", code=1)
    assert "1 of 60" in shown and "51.0 for 51.5, at (n=0, h=3, w=1, c=2)" in shown
    assert json.loads(tensorctl("compare", name, f"{name}2", "--json", code=1))["mismatches"] == 1
    tensorctl("compare", name, f"{name}2", "--atol", 0.5)
    tensorctl("compare", name, f"{name}2", "-s", "c=0")
    tensorctl("compare", name, "missing.npy", code=3)
    tensorctl("compare", "same.npy", name, code=2)
    (tmp_path / f"{name}2").write_bytes(npy(ARRAY))
    assert "--as" in tensorctl("compare", name, f"{name}2", code=2)
    tensorctl("compare", name, f"{name}2", "--as", "file")


def test_comparing_prefixes(tensorctl, client, name):
    ours = {"stem": ARRAY, "z": ARRAY + 1, "b": ARRAY * np.nan, "a": ARRAY[..., 0], "mine": 1}
    client.load_many(ours, prefix=f"{name}/a/")
    client.load_many(dict.fromkeys(["yours", "a", "b", "z", "stem"], ARRAY), prefix=f"{name}/b/")
    lines = tensorctl("compare", f"{name}/a/", f"{name}/b/", code=1).splitlines()[1:]
    verdicts = [["ok", "stem"], ["DIFF", "z"], ["DIFF", "b"], ["DIFF", "a"]]
    assert [line.split()[:2] for line in lines[:4]] == verdicts
    assert ["first to diverge" in line for line in lines[:4]] == [False, True, False, False]
    assert lines[4:6] == [f"only under {name}/a/: mine", f"only under {name}/b/: yours"]
    found = json.loads(tensorctl("compare", f"{name}/a/", f"{name}/b/", "--json", code=1))
    assert (found["close"], found["first_divergence"]) == (False, "z")
    assert (found["only_in_a"], found["only_in_b"]) == (["mine"], ["yours"])
    assert found["layers"][2]["max_abs_error"] == "Infinity"


def test_prefixes_never_pass_falsely(tensorctl, client, name):
    a, b = f"{name}run", f"{name}run2"
    client.load_many({"/x": ARRAY, "/none": []}, prefix=a)
    tensorctl("compare", a, b, code=3)
    client.load(f"{b}/other", ARRAY)
    tensorctl("compare", a, b, "--common", code=1)
    client.load_many({"/x": ARRAY, "/none": []}, prefix=b)
    tensorctl("compare", a, b, code=1)
    tensorctl("compare", a, b, "--common")
    client.delete(f"{b}/other")
    assert tensorctl("compare", a, b).endswith("close: 2 layers\n")
    tensorctl("compare", a, a, code=2)
    for prefix in (a, b):
        client.register(f"{prefix}/unwritten", shape=[1], dtype="int8")
    tensorctl("compare", a, b, code=1)


def test_finding_the_service(tensorctl, start_server, tmp_path):
    server = start_server("--uds", tmp_path / "s", token="sesame")
    assert "TENSORSIDE_TOKEN" in tensorctl("--url", server.url, "ls", code=6)
    assert "sesame" not in tensorctl("--help", env={"TENSORSIDE_TOKEN": "sesame"})
    tensorctl("ls", env={"TENSORSIDE_URL": f"unix:{tmp_path}/s", "TENSORSIDE_TOKEN": "sesame"})
    tensorctl("--token", "sesame", "ls", "--url", server.url)
    failure = tensorctl("ls", "--json", "--url", f"unix:{tmp_path}/none", code=5)
    assert json.loads(failure)["code"] == "unreachable"
    tensorctl("ls", "--url", "nonsense", code=2)


def test_a_closed_pipe_ends_it_quietly(server, client, name):
    client.load(name, np.zeros(1 << 20))
    command = [TENSORCTL, "--url", server.url, "get", name, "-o", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.parametrize(
    ("ending", "code"), [(None, 5), (signal.SIGINT, 130), (signal.SIGTERM, 143)]
)
def test_a_long_download_shows_a_bar_and_leaves_no_part(impostor, tmp_path, ending, code):
    cut = threading.Event()

    def trickle(connection):
        head = b"HTTP/1.1 200 OK\r\nContent-Type: application/octet-stream\r\n"
        connection.sendall(head + b"Content-Length: 1073741824\r\n\r\n")
        while not cut.is_set():
            connection.sendall(bytes(1 << 20))
            time.sleep(0.1)

    described = b'HTTP/1.0 200 OK\r\nContent-Length: 13\r\n\r\n{"name": "t"}'
    command = [TENSORCTL, "--url", impostor(described, trickle), "get", "t"]
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    with (
        open(screen, "rb", 0) as shown,
        open(terminal, "wb") as errors,
        subprocess.Popen(command, cwd=tmp_path, stderr=errors) as process,
    ):
        os.set_blocking(screen, False)
        try:
            wait_until(lambda: b"/1.00G" in (shown.read(1 << 16) or b""))
            process.send_signal(ending) if ending else cut.set()
            assert process.wait(30) == code
        finally:
            cut.set()
    assert os.listdir(tmp_path) == []


def test_stats_dequantizes_those_that_are_quantized(tensorctl, client, name):
    client.register(f"{name}q", shape=[2], dtype="int8", quantization={"scale": 0.5}, fill=5)
    client.register(f"{name}f", shape=[2], dtype="float32", fill=2.5)
    lines = tensorctl("stats", "--prefix", name, "--dequantize").splitlines()[1:]
    assert [line.split().count("2.5") for line in lines] == [3, 3]


def test_files_that_are_not_what_the_command_needs(tensorctl, client, name, tmp_path):
    np.savez(archive := tmp_path / "state.npz", state={"w": ARRAY})
    tensorctl("load", archive, code=4)
    client.load(name, ARRAY)
    tensorctl("compare", name, archive, code=2)
    tensorctl("get", name, "-o", saved := tmp_path / "out.json")
    assert json.loads(saved.read_text())["values"] == ARRAY.tolist()

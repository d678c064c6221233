import json
import os
import pty
import signal
import subprocess
import sys
import termios
import threading
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.support.api import assert_same, counting, npy
from tests.support.server import wait_until

TENSORCTL = Path(sys.executable).with_name("tensorctl")
ARRAY = counting((1, 4, 5, 3))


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
    assert "int8 as real" in lines[0] and "as stored" in tensorctl("stats", "--prefix", name)


def test_files_that_are_not_what_the_command_needs(tensorctl, client, name, tmp_path):
    np.savez(archive := tmp_path / "state.npz", state={"w": ARRAY})
    tensorctl("load", archive, code=4)
    client.load(name, ARRAY)
    tensorctl("compare", name, archive, code=2)
    tensorctl("get", name, "-o", saved := tmp_path / "out.json")
    assert json.loads(saved.read_text())["values"] == ARRAY.tolist()


def test_a_raw_dump(tensorctl, client, name, tmp_path):
    ARRAY.tofile(tmp_path / f"{name}.raw")
    (ARRAY + 1).astype("f2").tofile(tmp_path / "other.dat")
    assert "--shape" in tensorctl("load", f"{name}.raw", code=4)
    tensorctl("load", f"{name}.raw", "--dtype", "float32", "--shape", "1,4,5,3", "--ttl", 600)
    assert_same(client[name].read(), ARRAY)
    assert client[name].descriptor["expires"]
    tensorctl("compare", name, f"{name}.raw")
    tensorctl("compare", name, "other.dat", "--dtype", "float16", "--shape", "1x4x5x3", code=1)
    tensorctl("get", name, "-o", "x.raw")
    assert (tmp_path / "x.raw").read_bytes() == ARRAY.tobytes()
    assert "--format" in tensorctl("get", name, "-o", "x.csv", code=4)


def test_an_archive_is_known_by_its_contents(tensorctl, client, name, tmp_path):
    with zipfile.ZipFile(tmp_path / "download", "w") as archive:
        archive.writestr("run\\a.NPY", npy(ARRAY))
        archive.writestr("__MACOSX/run/._a.npy", b"\0\5")
        archive.writestr("run/data.pkl", b"\x80\x04N.")
    assert "skipped run/data.pkl" in tensorctl("load", "download", "--prefix", name)
    assert [tensor.name for tensor in client.tensors(name)] == [f"{name}run/a"]


@pytest.mark.parametrize("second", ["b.npz", "b.safetensors", "b.zip", "folder", "grad.npy", "-"])
def test_no_path_overwrites_anothers_tensor(tensorctl, client, name, tmp_path, second):
    for file in ("a.npz", "b.npz"):
        np.savez(tmp_path / file, grad=ARRAY)
    save_file({"grad": ARRAY}, tmp_path / "b.safetensors")
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        archive.writestr("./grad.NPY", npy(ARRAY))
    (tmp_path / "folder").mkdir()
    for file in ("grad.npy", "folder/grad.npy"):
        np.save(tmp_path / file, ARRAY)
    shown = tensorctl("load", "a.npz", second, "--prefix", name, code=2, input=b"")
    assert "--prefix of its own" in shown and client.tensors(name) == []


def test_saving_and_pruning_a_run(tensorctl, client, name, tmp_path):
    client.load_many({"z": ARRAY, "a": 1}, prefix=f"{name}/", layout="NHWC")
    assert tensorctl("get", "--prefix", f"{name}/") == f"{name}.safetensors\n"
    client.load(f"{name}/stale", 1)
    tensorctl("load", f"{name}.safetensors", ".", "--prefix", f"{name}/", "--prune", code=2)
    tensorctl("load", f"{name}.safetensors", "--prefix", f"{name}/", "--prune")
    lines = tensorctl("ls", f"{name}/", "--order", "loaded").splitlines()[1:]
    assert [line.split()[0] for line in lines] == [f"{name}/z", f"{name}/a"]
    tensorctl("get", "--prefix", f"{name}/", "-o", "run.npz", code=4)
    tensorctl("get", f"{name}/z", "--prefix", f"{name}/", code=2)


def test_the_first_layer_that_is_not_finite(tensorctl, client, name):
    client.load_many({"z": ARRAY, "b": ARRAY, "a": ARRAY}, prefix=name)
    assert tensorctl("stats", "--prefix", name, "--nonfinite") == "all finite: 3 tensors\n"
    client.register(f"{name}unwritten", shape=[2], dtype="int8")
    assert f"first {name}unwritten" in tensorctl("stats", "--prefix", name, "--nonfinite", code=1)
    client.delete(f"{name}unwritten")
    client[f"{name}a"][0], client[f"{name}b"][0, 1] = np.nan, np.inf
    lines = tensorctl("stats", "--prefix", name, "--nonfinite", code=1).splitlines()
    assert len(lines) == 4 and lines[-1] == f"non-finite: 2 of 3 tensors, first {name}b"


def test_outlier_channels(tensorctl, client, name):
    hidden = np.ones((1, 6, 40), np.float32)
    hidden[0, 2, [7, 31, 12]] = -1750, 90, 8
    client.load_many({"plain": hidden**0, "hidden": hidden}, prefix=name, layout="NTC")
    outliers = ["--sort", "absmax", "--limit", 2]
    lines = tensorctl("stats", f"{name}hidden", "--by", "c", *outliers).splitlines()[2:]
    assert [line.split()[0] for line in lines] == ["c=7", "c=31"]
    found = json.loads(tensorctl("stats", "--prefix", name, "--by", "c", *outliers, "--json"))
    assert [line["position"] for line in found[1]["by"]] == [7, 31]
    assert tensorctl("stats", "--prefix", name, *outliers).splitlines()[1].startswith(f"{name}hid")


def test_comparing_runs_whose_names_differ(tensorctl, client, name, tmp_path):
    layers = np.random.default_rng(0).standard_normal((8, 50))
    client.load_many({f"node{at}": layers[at] * 1.001 for at in (5, 6, 7)}, prefix=f"{name}/a/")
    client.load_many({f"layer {at}": layers[at] for at in range(8)}, prefix=f"{name}/b/")
    runs = ["compare", f"{name}/a/", f"{name}/b/", "--min-snr", 40]
    assert "--match values" in tensorctl(*runs, code=1).splitlines()[-1]
    lines = tensorctl(*runs, "--match", "values").splitlines()
    assert len(lines) == 6 and "5 tensors" in lines[4] and lines[5] == "close: 3 layers"
    for text, code in [
        ('{"node5": "layer 5"}', 0),
        ('{"pairs": {"node5": "layer 6"}}', 1),
        ("# ours, theirs\r\nnode5\tlayer 5\r\n", 0),
        ("node5 layer 5", 2),
        ('{"node5": "layer 6", "node5": "layer 5"}', 2),
    ]:
        (tmp_path / "map").write_text(text, encoding="utf-8-sig")
        tensorctl(*runs, "--map", "map", code=code)


def test_comparing_files_with_no_service(tensorctl, tmp_path, shm_path):
    alone = {"TENSORSIDE_URL": f"unix:{tmp_path}/none", "TMPDIR": str(shm_path)}
    layers = {"layer10": ARRAY, "layer2": ARRAY}
    save_file(layers, tmp_path / "a.safetensors")
    save_file({key: array + 1 for key, array in layers.items()}, tmp_path / "b.safetensors")
    shown = tensorctl("compare", "a.safetensors", "b.safetensors", env=alone, code=1)
    assert shown.endswith("different: 2 of 2 layers, first layer2\n")
    (tmp_path / "dump").mkdir()
    (tmp_path / "dump/README.md").touch()
    for key, array in layers.items():
        np.save(tmp_path / f"dump/{key}.npy", array)
    tensorctl("compare", "dump", "a.safetensors", env=alone)
    np.save(tmp_path / "dump/labels.npy", np.array(["cat"]))
    assert "skipped labels in dump" in tensorctl("compare", "dump", "dump/", env=alone, code=1)
    tensorctl("compare", "dump/layer2.npy", "dump/layer10.npy", env=alone)
    (ARRAY * 2 + 3).astype("u1").tofile(tmp_path / "out.raw")
    dump = ["--dtype", "uint8", "--shape", "1,4,5,3", "--scale", 0.5, "--zero-point", 3]
    tensorctl("compare", "out.raw", "dump/layer2.npy", *dump, env=alone)
    tensorctl("compare", "dump/layer2.npy", "out.raw", *dump, env=alone)
    np.savez(tmp_path / "words.npz", labels=np.array(["cat"]))
    assert "no numeric array" in tensorctl("compare", "words.npz", "dump", env=alone, code=1)
    tensorctl("compare", "a.safetensors", "typo.safetensors", env=alone, code=7)
    assert not any(shm_path.iterdir())


def test_folders_are_not_taken_for_the_prefixes_of_their_names(tensorctl, client, name, tmp_path):
    sides = f"{name}a/", f"{name}b/"
    for value, side in enumerate(sides):
        client.load(side + "x", 1)
        (tmp_path / side).mkdir()
        np.save(tmp_path / side / "x.npy", value)
    assert "--as files, or --as prefixes" in tensorctl("compare", *sides, code=2)
    tensorctl("compare", *sides, "--as", "prefixes")
    tensorctl("compare", *sides, "--as", "files", code=1)


def test_status(tensorctl, tensor):
    found = json.loads(tensorctl("status", "--json"))
    assert found["release"] in tensorctl("status")

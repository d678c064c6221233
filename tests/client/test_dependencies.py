"""The client lives in other people's processes, and brings as little as it can."""

import subprocess
import sys

import ml_dtypes
import numpy as np


def run_without(modules, script, *arguments):
    hidden = f"import sys\nsys.modules.update(dict.fromkeys({modules!r}))\nif True:"
    subprocess.run([sys.executable, "-c", hidden + script, *map(str, arguments)], check=True)


def test_numpy_is_enough_and_small_floats_say_what_they_need(client, server, name):
    client.load(name, np.array([1.5, -2], ml_dtypes.bfloat16))
    script = """
        import numpy as np
        from tensorside_client import Client, errors
        client = Client(sys.argv[1])
        plain = client.load_many({"plain": np.arange(3)}, prefix=sys.argv[2]).loaded[0]
        with plain.attach().reading() as array:
            assert array[2] == plain[[2]] == 2
        small = client[sys.argv[2]]
        assert small.at(index=0) == 1.5 and small.stats().min == -2 and "bfloat16" in repr(small)
        assert small.compare(np.array([1.5, -2]))
        for call in (small.read, small.attach, lambda: small[0], lambda: small.at(index=[[0]])):
            try:
                call()
            except errors.UnsupportedDtype as error:
                assert "ml-dtypes" in error.detail
            else:
                raise AssertionError(call)
    """
    run_without(["app", "core", "httpx", "ml_dtypes", "tqdm"], script, server.url, name)


def test_tensorctl_imports_no_numpy(server, name, tmp_path):
    np.save(tmp_path / "a.npy", np.arange(3))
    script = """
        from tensorside_client.cli.main import main
        url, name, folder = sys.argv[1:]
        for command in (
            ["load", folder, "--prefix", name],
            ["load", folder + "/a.npy", "--name", name],
            ["get", name, "-o", folder + "/b.npy"],
            ["compare", name, folder + "/b.npy"],
            ["at", name, "index=1"],
            ["stats", name],
            ["ls", name],
        ):
            assert main(["--url", url, *command]) == 0
    """
    run_without(["numpy", "tqdm"], script, server.url, name, tmp_path)


def test_the_http_side_needs_nothing_that_windows_lacks(server, name, tmp_path):
    script = """
        import os, select, socket
        import numpy as np
        del select.poll, select.epoll, socket.AF_UNIX
        del os.readv, os.pread, os.fork, os.register_at_fork, os.fchmod
        sys.modules.pop("selectors", None)
        from tensorside_client import Client, errors
        from tensorside_client.cli.main import main
        url, name, path = sys.argv[1:]
        tensor = Client(url).load(name, np.arange(3))
        for _ in ("new", "replacing"):
            tensor.save(path)
        assert tensor.client.load(name, path)[[2]] == 2
        assert main(["--url", url, "compare", name, path]) == 0
        sys.platform = "win32"
        try:
            tensor.attach()
        except errors.InvalidRequest as error:
            assert "Linux" in error.detail
        else:
            raise AssertionError("attached")
    """
    run_without(["fcntl", "grp", "resource"], script, server.url, name, tmp_path / "a.npy")

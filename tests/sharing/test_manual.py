"""The examples of docs/sharing.md and docs/live.md run. They hold their own assertions."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tensorside_client import Client
from tests.support.server import ROOT, clean_environment


def code(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))


def test_the_python_examples(start_server):
    server = start_server()
    for page in ("docs/sharing.md", "docs/live.md"):
        environment = clean_environment(TENSORSIDE_URL=server.url)
        subprocess.run([sys.executable, "-c", code(page, "python")], env=environment, check=True)
    assert [tensor.version for tensor in Client(server.url).tensors()] == [3, 1, 2]


@pytest.mark.skipif(shutil.which("gcc") is None, reason="gcc is not installed")
def test_the_c_example(client, name, tmp_path):
    source = client.load(name, np.array(3, np.int8))
    target = client.register(f"{name}/out", shape=[], dtype="int8")
    (tmp_path / "main.c").write_text(f"""
        #include "tensorside.h"
        #define infer(in, out) (*(out) = *(in) * 2)
        int main(int count, char **paths) {{
            const char *in_path = paths[1], *out_path = paths[2];
            const uint64_t in_size = 1, out_size = 1;
            {code("docs/sharing.md", "c")}
        }}
    """)
    subprocess.run(["gcc", "-std=c99", "-I", ROOT / "include", "main.c"], cwd=tmp_path, check=True)
    paths = source.descriptor["path"], target.descriptor["path"]
    with subprocess.Popen([tmp_path / "a.out", *paths]) as program:
        try:
            results = target.follow()
            assert next(results) == (1, 6)
            source[...] = 5
            assert next(results) == (2, 10)
        finally:
            source.delete()
    assert program.returncode == 0

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from tests.sharing.sides import Neighbour, Service
from tests.support.server import ROOT


@pytest.fixture(scope="session")
def cpp_neighbour(tmp_path_factory):
    if shutil.which("g++") is None:
        pytest.skip("examples/neighbour.cpp needs g++, which is not installed")
    program = tmp_path_factory.mktemp("cpp") / "neighbour"
    flags = "-std=c++17", "-O2", "-Wall", "-Wextra", "-Werror"
    subprocess.run(["g++", *flags, "-o", program, ROOT / "examples/neighbour.cpp"], check=True)
    return program


@pytest.fixture
def join(request, background):
    """join("service" | "client" | "cpp", server, descriptor) gives that side of one tensor."""
    with ExitStack() as stack:

        def start(kind, server, descriptor, seconds=60):
            if kind == "service":
                return Service(server, descriptor)
            if kind == "client":
                side = Neighbour.in_python(server, descriptor, seconds)
            else:
                program = request.getfixturevalue("cpp_neighbour")
                side = Neighbour.in_cpp(program, descriptor, seconds)
            return stack.enter_context(closing(side))

        yield start


@pytest.fixture
def background():
    """background(function, *arguments) gives a future."""
    with ThreadPoolExecutor(8) as pool:
        yield pool.submit

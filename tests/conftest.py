import shutil
import signal
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tensorside_client import Client
from tests.support.server import Server

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--service", help="an installed tensorside, to test in place of the checkout")


def pytest_configure(config):
    # A shell's background job ignores Ctrl-C, and so would the programs that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if program := config.getoption("--service"):
        Server.program = [program]


@contextmanager
def _folder_in_shm():
    folder = Path(tempfile.mkdtemp(prefix="test-", dir="/dev/shm"))
    try:
        yield folder
    finally:
        for buffer in folder.glob("**/buffers/*"):
            Path(f"/dev/shm/tensorside-{buffer.name}").unlink(missing_ok=True)
        shutil.rmtree(folder)


@pytest.fixture
def shm_path():
    """Like tmp_path, on tmpfs."""
    with _folder_in_shm() as folder:
        yield folder


@pytest.fixture(scope="session")
def server():
    """One service with default settings, shared by all tests: use the `name` fixture with it."""
    with _folder_in_shm() as folder, Server(folder / "data") as running:
        yield running
        assert "Traceback" not in running.log


@pytest.fixture
def http(server):
    return server.http


@pytest.fixture
def client(server):
    with Client(server.url) as client:
        yield client


@pytest.fixture
def name():
    return f"t{uuid.uuid4().hex[:12]}"


@pytest.fixture
def start_server(shm_path):
    """start_server("--workers", 2, token=…, data_dir=…) gives a service of the test's own."""
    with ExitStack() as stack:

        def start(*options, data_dir=shm_path / "data", **keywords):
            return stack.enter_context(Server(data_dir, *options, **keywords))

        yield start

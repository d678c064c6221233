import multiprocessing
import shutil
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from core.storage import Store
from tests.promises.sweeps import prepare_process


@pytest.fixture(scope="session")
def hooked(tmp_path_factory):
    """hooked(function, *arguments) calls it in a process that has io_hook.c preloaded."""
    if shutil.which("cc") is None:
        pytest.skip("injecting faults needs a C compiler")
    source, library = Path(__file__).with_name("io_hook.c"), tmp_path_factory.mktemp("c") / "io.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("LD_PRELOAD", str(library))
            patch.setenv("OPENBLAS_NUM_THREADS", "1")  # so that it forks with no other thread
            process.submit(prepare_process).result()
        yield lambda function, *arguments: process.submit(function, *arguments).result()


@pytest.fixture
def store(shm_path):
    with Store(shm_path / "data") as opened:
        yield opened


@pytest.fixture
def other(store):
    """A second worker on the same folder."""
    with Store(store.folder.path) as opened:
        yield opened

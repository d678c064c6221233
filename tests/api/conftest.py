from contextlib import ExitStack

import pytest

from tests.support.server import Server


@pytest.fixture(scope="module")
def start_shared_server(tmp_path_factory):
    """Like `start_server`, for the tests of a module to share. Its data is on disk."""
    with ExitStack() as stack:

        def start(*options, **keywords):
            folder = tmp_path_factory.mktemp("service") / "data"
            running = stack.enter_context(Server(folder, *options, **keywords))
            stack.callback(lambda: "Traceback" in running.log and pytest.fail(running.log))
            return running

        yield start

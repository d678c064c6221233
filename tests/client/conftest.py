import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.support.server import clean_environment


@pytest.fixture
def impostor():
    """impostor(answer, …) gives the URL of a server that sends one of them to each connection."""
    with ExitStack() as stack:

        def start(*answers, tls=None):
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))

            def serve():
                for answer in answers:
                    with suppress(OSError), listener.accept()[0] as plain:
                        connection = tls.wrap_socket(plain, server_side=True) if tls else plain
                        with connection:
                            connection.recv(1 << 16)
                            answer(connection) if callable(answer) else connection.sendall(answer)

            threading.Thread(target=serve, daemon=True).start()
            return f"{'https' if tls else 'http'}://127.0.0.1:{listener.getsockname()[1]}"

        yield start


@pytest.fixture
def tensorctl(server, tmp_path):
    """Runs it in tmp_path and checks its exit code. Gives its output, then its errors, as text."""

    def run(*arguments, code=0, env=None, **options):
        done = subprocess.run(
            [Path(sys.executable).with_name("tensorctl"), *map(str, arguments)],
            cwd=tmp_path,
            env=clean_environment(**{"TENSORSIDE_URL": server.url} | (env or {})),
            capture_output=True,
            **options,
        )
        assert done.returncode == code and b"Traceback" not in done.stderr, done
        return (done.stdout + done.stderr).decode(errors="surrogateescape")

    return run

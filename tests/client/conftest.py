import socket
import threading
from contextlib import ExitStack, suppress

import pytest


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

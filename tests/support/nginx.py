"""Debian's nginx, on loopback."""

import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress

import pytest

from tests.support.server import ROOT, wait_until

needs_nginx = pytest.mark.skipif(shutil.which("nginx") is None, reason="needs nginx")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def nginx(folder, port, servers):
    """Runs it with these `server` blocks, which listen on `port`."""
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    temporary = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    main = f"daemon off; pid {folder}/pid; events {{}} http {{ access_log off; {temporary}"
    (folder / "nginx.conf").write_text(f"{main}\n{servers}\n}}")
    process = subprocess.Popen(["nginx", "-e", "stderr", "-c", folder / "nginx.conf"])

    def listens():
        assert process.poll() is None
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return True

    try:
        wait_until(listens)
        yield
    finally:
        process.terminate()
        process.wait()


@contextmanager
def shipped_nginx(folder, server):
    """deploy/nginx.conf before `server`. Gives its URL; `folder`/tensors.crt vouches for it."""
    port, files = free_port(), ["-keyout", folder / "tensors.key", "-out", folder / "tensors.crt"]
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request.split(), *names, *files], check=True, capture_output=True)
    text = (ROOT / "deploy/nginx.conf").read_text()
    text = text.replace("127.0.0.1:8000", f"127.0.0.1:{server.port}")
    text = text.replace("listen 443", f"listen 127.0.0.1:{port}")
    with nginx(folder, port, text.replace("/etc/nginx/tls", str(folder))):
        yield f"https://127.0.0.1:{port}/tensors"

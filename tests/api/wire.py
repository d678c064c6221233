"""Requests that an HTTP library would not send as they are: split, stalled or unfinished."""

import socket
import subprocess
from contextlib import contextmanager
from http.client import HTTPResponse

import httpx


@contextmanager
def begun(server, method, target, **headers):
    """A connection on which a request's head has been sent."""
    lines = [f"{method} {target} HTTP/1.1", "Host: localhost"]
    lines += [f"{key.replace('_', '-')}: {value}" for key, value in headers.items()]
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as sock:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.sendall("\r\n".join([*lines, "", ""]).encode())
        yield sock


def answer_on(sock):
    with HTTPResponse(sock) as reply:
        reply.begin()
        return httpx.Response(reply.status, headers=reply.getheaders(), content=reply.read())


def chunked(body, size=1000):
    """As httpx's `content`, this is sent with no Content-Length."""
    return (body[start : start + size] for start in range(0, len(body), size))


def curl(server, target, *options):
    form = "\n%{http_code} %{content_type}"
    command = ["curl", "-sS", "--noproxy", "*", "-w", form, *map(str, options), server.url + target]
    output = subprocess.run(command, capture_output=True, check=True, timeout=60).stdout
    body, _, last = output.rpartition(b"\n")
    status, _, kind = last.decode().partition(" ")
    return httpx.Response(int(status), headers={"content-type": kind}, content=body)


def client_of(address, headers=None, **transport):
    """`transport` may give `uds`, or the `local_address` to connect from."""
    through = httpx.HTTPTransport(verify=False, **transport)  # no TLS here: skip loading the CAs
    return httpx.Client(
        base_url=address, headers=headers, transport=through, timeout=60, trust_env=False
    )

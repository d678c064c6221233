"""A service's address, and one connection to it: by TCP, TLS or the Unix socket."""

import os
import selectors
import socket
import time
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import quote, urlsplit

from tensorside_client.errors import Unreachable

_IDLE_SECONDS = 4  # a server may close after 5, just as a request sets out

# Neither takes a descriptor of its own. Windows has no poll, and select no descriptor above 1023.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class Address:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        on_host = parts.scheme in ("http", "https") and parts.hostname and " " not in parts.netloc
        on_socket = parts.scheme == "unix" and parts.path and not parts.netloc
        plain = url.isprintable() and not (parts.query or parts.fragment or "@" in parts.netloc)
        if not ((on_host or on_socket) and plain):
            raise ValueError(
                "a service's URL is http://HOST:PORT, https://HOST:PORT or unix:///PATH, with no "
                "user, ? or #; a token is given apart from it"
            )
        if on_socket and not hasattr(socket, "AF_UNIX"):
            raise ValueError("this system has no Unix sockets; give an http:// URL")
        self.url, self._parts, self.tls = url, parts, parts.scheme == "https"
        self._port = parts.port or (443 if self.tls else 80)
        self.root = quote(parts.path.rstrip("/"), safe="/%") if on_host else ""

    def connect(self, timeout: float | None) -> HTTPConnection:
        kind = HTTPSConnection if self.tls else HTTPConnection
        http = kind(self._parts.hostname or "localhost", self._port, timeout=timeout)
        try:
            if self._parts.netloc:
                http.connect()
            else:
                http.sock = socket.socket(socket.AF_UNIX)
                http.sock.settimeout(timeout)
                http.sock.connect(self._parts.path)
        except (OSError, UnicodeError) as error:
            http.close()
            raise Unreachable(
                f"no service can be reached at {self.url} ({error}); "
                "start one with `tensorside serve`, or check the URL"
            ) from None
        return http


class Connection:
    def __init__(self, address: Address, timeout: float | None) -> None:
        self.address, self.http = address, address.connect(timeout)
        self.idle_since, self._process = 0.0, os.getpid()
        self._selector = _Selector()
        self._selector.register(self.http.sock, selectors.EVENT_READ)

    def is_readable(self) -> bool:
        return bool(self._selector.select(0))

    def is_usable(self) -> bool:
        """Not after a fork, a long rest, or a word from the server, which can only be goodbye."""
        fresh = self._process == os.getpid() and time.monotonic() - self.idle_since < _IDLE_SECONDS
        return fresh and not self.is_readable()

    def close(self) -> None:
        self.http.close()

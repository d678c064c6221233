"""A service's address, and one connection to it: by TCP, TLS or the Unix socket."""

import io
import os
import selectors
import socket
import time
from contextlib import suppress
from urllib.parse import quote, urlsplit

from tensorside_client.errors import Unreachable

_IDLE_SECONDS = 4  # a server may close after 5, just as a request sets out
_BUFFER_BYTES = 16 << 10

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
        host = parts.netloc or "localhost"
        self.host = host if host.isascii() else host.encode("idna").decode()

    def connect(self, timeout: float | None) -> socket.socket:
        try:
            return self._by_tcp(timeout) if self._parts.netloc else self._by_path(timeout)
        except (OSError, UnicodeError) as error:
            raise Unreachable(
                f"no service can be reached at {self.url} ({error}); "
                "start one with `tensorside serve`, or check the URL"
            ) from None

    def _by_tcp(self, timeout: float | None) -> socket.socket:
        plain = socket.create_connection((self._parts.hostname, self._port), timeout)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        if not self.tls:
            return plain
        import ssl

        return ssl.create_default_context().wrap_socket(plain, server_hostname=self._parts.hostname)

    def _by_path(self, timeout: float | None) -> socket.socket:
        unix = socket.socket(socket.AF_UNIX)
        try:
            unix.settimeout(timeout)
            unix.connect(self._parts.path)
        except OSError:
            unix.close()
            raise
        return unix


class Connection:
    def __init__(self, address: Address, timeout: float | None) -> None:
        self.address, self.socket = address, address.connect(timeout)
        self.incoming = io.BufferedReader(self.socket.makefile("rb", 0), _BUFFER_BYTES)
        self.idle_since, self._process = 0.0, os.getpid()
        self._selector = _Selector()
        self._selector.register(self.socket, selectors.EVENT_READ)

    def set_timeout(self, seconds: float | None) -> None:
        if self.socket.gettimeout() != seconds:
            self.socket.settimeout(seconds)

    def is_readable(self) -> bool:
        return bool(self._selector.select(0))

    def is_usable(self) -> bool:
        """Not after a fork, a long rest, or a word from the server, which can only be goodbye."""
        fresh = self._process == os.getpid() and time.monotonic() - self.idle_since < _IDLE_SECONDS
        return fresh and not self.is_readable()

    def close(self) -> None:
        """The service drops a write whose connection has ended.

        A forked child's copy of the socket would keep it open, so its owner shuts it down first.
        """
        if self._process == os.getpid():
            with suppress(OSError):
                self.socket.shutdown(socket.SHUT_RDWR)
        self.incoming.close()
        self.socket.close()

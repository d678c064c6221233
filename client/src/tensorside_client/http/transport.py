"""Requests over kept connections, with refusals as exceptions."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from tensorside_client.errors import CutShort, from_problem
from tensorside_client.http.connection import Address, Connection
from tensorside_client.http.download import Download
from tensorside_client.http.upload import Body, Progress, send_request

T = TypeVar("T")

_MOST_PROBLEM_BYTES = 1 << 16


class NotModified(TimeoutError):
    """A request with `after_version` has waited, and no later version came."""


class Transport:
    """Safe across threads and forks: each request has a connection to itself."""

    def __init__(self, url: str, token: str | None, timeout: float | None) -> None:
        self._idle: list[Connection] = []
        self.url, self._address, self._timeout = url.rstrip("/"), Address(url), timeout
        self._headers = f"Host: {self._address.host}\r\n"
        if token := (token or "").strip():
            if not token.isprintable():
                raise ValueError("the token has a character that cannot be printed")
            self._headers += f"Authorization: Bearer {token}\r\n"

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_idle": []}

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    __del__ = close

    def json(
        self,
        method: str,
        target: str,
        body: Body | None = None,
        progress: Progress | None = None,
        *,
        wait: float = 0,
    ) -> Any:
        return self.request(method, target, parsed, body, sending=progress, wait=wait)

    def request(
        self,
        method: str,
        target: str,
        consume: Callable[[Download], T],
        body: Body | None = None,
        *,
        sending: Progress | None = None,
        receiving: Progress | None = None,
        wait: float = 0,
    ) -> T:
        with self.stream(
            method, target, body, sending=sending, receiving=receiving, wait=wait
        ) as download:
            return consume(download)

    @contextmanager
    def stream(
        self,
        method: str,
        target: str,
        body: Body | None = None,
        *,
        sending: Progress | None = None,
        receiving: Progress | None = None,
        wait: float = 0,
    ) -> Iterator[Download]:
        """Never sent twice: nobody can tell whether a write whose answer was lost has happened.

        `wait` is how many seconds of silence the request asks for, on top of the timeout.
        """
        connection, download, sent_all = self._connection(), None, False
        head = f"{method} {self._address.root}{target} HTTP/1.1\r\n{self._headers}"
        try:
            connection.set_timeout(None if self._timeout is None else self._timeout + wait)
            try:
                sent_all = send_request(connection, head, body, sending)
            except TimeoutError as error:
                raise self._no_answer(error) from error
            try:
                download = Download(connection.incoming, self.url, receiving)
            except OSError as error:
                raise self._no_answer(error) from error
            if download.status == 304:
                raise NotModified(f"no later version came in {wait} s")
            if download.status >= 300:
                raise from_problem(download.status, download.read(_MOST_PROBLEM_BYTES), self.url)
            yield download
        finally:
            if sent_all and download is not None and download.leaves_connection_usable:
                connection.idle_since = time.monotonic()
                self._idle.append(connection)
            else:
                connection.close()

    def _connection(self) -> Connection:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                break
            if connection.is_usable():
                return connection
            connection.close()
        return Connection(self._address, self._timeout)

    def _no_answer(self, error: OSError) -> CutShort:
        why = f"silent for {self._timeout} s" if isinstance(error, TimeoutError) else error
        return CutShort(
            f"{self.url} gave no answer ({why}); a write has happened wholly or not at all, "
            "which the tensor's version tells"
        )


def parsed(download: Download) -> Any:
    text = download.read()
    try:
        return None if download.status == 204 else json.loads(text.decode())
    except ValueError:
        raise download.foreign(text) from None

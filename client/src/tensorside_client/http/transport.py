"""Requests over kept connections, with refusals as exceptions."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from tensorside_client.errors import CutShort, from_problem
from tensorside_client.http.connection import Address, Connection
from tensorside_client.http.download import Download
from tensorside_client.http.upload import Body, Progress, Stopped, Upload

T = TypeVar("T")

_MOST_PROBLEM_BYTES = 1 << 16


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
        self, method: str, target: str, body: Body | None = None, progress: Progress | None = None
    ) -> Any:
        return self.request(method, target, _parsed, body, sending=progress)

    def request(
        self,
        method: str,
        target: str,
        consume: Callable[[Download], T],
        body: Body | None = None,
        *,
        sending: Progress | None = None,
        receiving: Progress | None = None,
    ) -> T:
        """Never sent twice: nobody can tell whether a write whose answer was lost has happened."""
        connection, download, sent_all = self._connection(), None, False
        try:
            try:
                sent_all = self._send(connection, method, target, body, sending)
            except TimeoutError as error:
                raise self._no_answer(error) from error
            try:
                download = Download(connection, receiving)
            except OSError as error:
                raise self._no_answer(error) from error
            if download.status >= 300:
                raise from_problem(download.status, download.read(_MOST_PROBLEM_BYTES), self.url)
            return consume(download)
        finally:
            if sent_all and download is not None and download.leaves_connection_usable:
                connection.idle_since = time.monotonic()
                self._idle.append(connection)
            else:
                connection.close()

    def _send(
        self,
        connection: Connection,
        method: str,
        target: str,
        body: Body | None,
        progress: Progress | None,
    ) -> bool:
        """Says whether all of it went."""
        head = f"{method} {self._address.root}{target} HTTP/1.1\r\n{self._headers}"
        size = 0 if body is None else body.size
        if size is None:
            head += "Transfer-Encoding: chunked\r\n"
        elif method != "GET":
            head += f"Content-Length: {size}\r\n"
        upload = Upload(connection, f"{head}\r\n".encode(), size, progress)
        try:
            if body is not None:
                body.write_to(upload)
            upload.finish()
        except Stopped:
            return False
        return True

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


def _parsed(download: Download) -> Any:
    text = download.read()
    try:
        return None if download.status == 204 else json.loads(text.decode())
    except ValueError:
        raise download.foreign(text) from None

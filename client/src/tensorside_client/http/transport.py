"""Requests over kept connections, with refusals as exceptions."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPException, HTTPResponse
from typing import Any, TypeVar

from tensorside_client.errors import CutShort, foreign_answer, from_problem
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
        self._token = (token or "").strip()
        if not self._token.isprintable():
            raise ValueError("the token has a character that cannot be printed")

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
        connection, response, sent_all = self._connection(), None, False
        try:
            try:
                sent_all = self._send(connection, method, target, body, sending)
            except TimeoutError as error:
                raise self._no_answer(error) from error
            response = self._response(connection)
            download = Download(response, self.url, receiving)
            if download.status == 304:
                download.read()
                raise TimeoutError("no later version came in time")
            if download.status >= 300:
                raise from_problem(download.status, download.read(_MOST_PROBLEM_BYTES), self.url)
            return consume(download)
        finally:
            if sent_all and response and _is_at_rest(response):
                connection.idle_since = time.monotonic()
                self._idle.append(connection)
            else:
                connection.close()
                if response is not None:
                    response.close()

    def _send(
        self,
        connection: Connection,
        method: str,
        target: str,
        body: Body | None,
        progress: Progress | None,
    ) -> bool:
        """Says whether all of it went."""
        http, size = connection.http, 0 if body is None else body.size
        http.putrequest(method, self._address.root + target, skip_accept_encoding=True)
        if self._token:
            http.putheader("Authorization", f"Bearer {self._token}".encode())
        if size is None:
            http.putheader("Transfer-Encoding", "chunked")
        elif method != "GET":
            http.putheader("Content-Length", str(size))
        try:
            http.endheaders()
        except OSError as error:
            raise self._no_answer(error) from error
        try:
            if body is not None:
                body.write_to(upload := Upload(connection, size, progress))
                upload.finish()
        except Stopped:
            return False
        return True

    def _response(self, connection: Connection) -> HTTPResponse:
        try:
            return connection.http.getresponse()
        except OSError as error:
            raise self._no_answer(error) from error
        except HTTPException as error:
            raise foreign_answer(None, str(error).encode(), self.url) from None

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


def _is_at_rest(response: HTTPResponse) -> bool:
    """Whether it has been read to its end, on a connection that stays open."""
    return response.isclosed() and not (response.length or response.will_close)


def _parsed(download: Download) -> Any:
    text = download.read()
    try:
        return None if download.status == 204 else json.loads(text.decode())
    except ValueError:
        raise download.foreign(text) from None

"""The least client that each protocol needs, so that the servers' times show."""

import io
import socket
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson

from benchmarks.harness.socket_server import ORDER
from core.dtypes import Array, as_bytes
from core.formats.npy import npy_header

Pieces = Sequence[bytes | memoryview]


def npy_pieces(array: Array) -> Pieces:
    """A .npy file, without a copy of its elements."""
    if array.flags.c_contiguous:
        return npy_header(array.dtype, array.shape), as_bytes(array)
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(array))
    return header.getvalue(), as_bytes(array.T)


def elements(body: Array, like: Array) -> Array:
    """The array at the end of an answer, after any header."""
    return body[len(body) - like.nbytes :].view(like.dtype).reshape(like.shape)


class Wire:
    """One connection. An answer lasts until the next, as they share a buffer."""

    def __init__(self, port: int) -> None:
        self.port = port
        self._socket = socket.create_connection(("127.0.0.1", port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._answers = self._socket.makefile("rb")
        self._buffer = np.empty(0, np.uint8)

    def close(self) -> None:
        self._answers.close()
        self._socket.close()

    def _send(self, pieces: Pieces) -> bytes:
        """Gives the answer's first line."""
        sent = self._socket.sendmsg(pieces)
        for piece in pieces:
            if sent < len(piece):
                self._socket.sendall(piece[sent:])
            sent = max(sent - len(piece), 0)
        if not (line := self._answers.readline()):
            raise ConnectionError("the server closed the connection")
        return line

    def _receive(self, count: int) -> Array:
        if len(self._buffer) < count:
            self._buffer = np.ones(count, np.uint8)
        if self._answers.readinto(self._buffer[:count].data) != count:
            raise ConnectionError("the answer was cut short")
        return self._buffer[:count]


class Http(Wire):
    def __init__(self, port: int, token: str | None = None) -> None:
        super().__init__(port)
        self._headers = "Host: 127.0.0.1\r\n"
        self._headers += f"Authorization: Bearer {token}\r\n" if token else ""

    def call(self, method: str, path: str, body: Pieces = ()) -> Array:
        length = f"Content-Length: {sum(map(len, body))}\r\n" if body else ""
        head = f"{method} {path} HTTP/1.1\r\n{self._headers}{length}\r\n"
        status, count = self._send([head.encode(), *body]), 0
        while (line := self._answers.readline().lower()).strip():
            if line.startswith(b"content-length:"):
                count = int(line[15:])
        answer = self._receive(count)
        if status[9:10] != b"2":
            raise RuntimeError(f"{method} {path}: {status!r} {answer[:500].tobytes()!r}")
        return answer

    def json(self, method: str, path: str, body: Pieces = ()) -> Any:
        return orjson.loads(self.call(method, path, body).data)


class Socket(Wire):
    def exchange(self, body: Pieces, answer_bytes: int) -> None:
        self._send([ORDER.pack(sum(map(len, body)), answer_bytes), *body])
        self._receive(answer_bytes)


class Valkey(Wire):
    def set(self, key: str, array: Array) -> None:
        head = f"*3\r\n$3\r\nSET\r\n${len(key)}\r\n{key}\r\n${array.nbytes}\r\n".encode()
        if (answer := self._send([head, as_bytes(array), b"\r\n"])) != b"+OK\r\n":
            raise RuntimeError(f"Valkey answered {answer!r}")

    def bulk(self, command: str) -> Array:
        return self._receive(int(self._send([f"{command}\r\n".encode()])[1:]) + 2)[:-2]

    def float32_at(self, key: str, positions: Array) -> Array:
        """One BITFIELD_RO, which reads each element as a big-endian integer."""
        head = f"*{2 + 3 * len(positions)}\r\n$11\r\nBITFIELD_RO\r\n${len(key)}\r\n{key}\r\n"
        get = b"$3\r\nGET\r\n$3\r\nu32\r\n$%d\r\n%b\r\n"
        words = b"".join([get % (len(word := b"#%d" % at), word) for at in positions.tolist()])
        self._send([head.encode(), words])
        text = bytearray()
        lines = 0
        while lines < len(positions):
            text += (piece := self._answers.read1(1 << 20))
            lines += piece.count(b"\n")
        return np.fromstring(bytes(text).replace(b":", b""), "u4", sep=" ").byteswap().view("f4")

"""Who may call /v1 and /metrics: the bearer of the token or, if there is none, this machine."""

import hmac
import logging
import re
from functools import lru_cache
from urllib.parse import unquote

from starlette.types import Scope

from core.errors import Forbidden, TensorError

_LOOPBACK_PEERS = frozenset({"127.0.0.1", "::1", "::ffff:127.0.0.1"})
_LOOPBACK_HOST = re.compile(rb"(localhost\.?|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_FORWARDING = re.compile(rb"via|.*forwarded.*|.*-(real|client|connecting)-ip")
_HARMLESS = frozenset({b"accept", b"accept-encoding", b"connection", b"user-agent"})
_WAY_OUT = "start the service with --token, and send Authorization: Bearer <token>"


class Unauthorized(TensorError):
    code = "unauthorized"


def check_access(scope: Scope, token: bytes | None) -> None:
    if token is None:
        _check_local(scope)
        return
    for name, value in scope["headers"]:
        if name == b"authorization" and value[:7].lower() == b"bearer ":
            if hmac.compare_digest(value[7:].strip(), token):
                return
            break
    raise Unauthorized(
        "the token is missing or wrong; send Authorization: Bearer <token>. "
        "Unless --token gave it, `tensorside token` prints it, run where the service runs"
    )


def _check_local(scope: Scope) -> None:
    """A browser or a proxy on this machine connects from loopback too, on behalf of others."""
    host = origin = None
    for name, value in scope["headers"]:
        if name == b"host":
            host = value
        elif name in _HARMLESS:
            continue
        elif name == b"origin":
            origin = value
        elif _FORWARDING.fullmatch(name):
            raise _refused(f"came through a proxy (it has the header {name.decode('latin1')})")
        elif name == b"sec-fetch-site" and value == b"cross-site":
            raise _refused("came from another site's page")
    client, server = scope.get("client"), scope.get("server")
    if client is not None and client[0] in _LOOPBACK_PEERS:
        if host is None or not _is_loopback(host):
            raise _refused("has a Host other than localhost, 127.0.0.1 or [::1]")
    elif server is None or server[1] is not None:  # only a Unix socket has no port
        raise _refused("came from neither 127.0.0.1, ::1 nor the Unix socket")
    if origin is not None and origin.partition(b"://")[2] != host:
        raise _refused("came from another origin's page")


@lru_cache(maxsize=16)
def _is_loopback(host: bytes) -> bool:
    return _LOOPBACK_HOST.fullmatch(host) is not None


def _refused(reason: str) -> Forbidden:
    return Forbidden(
        f"without a token only local programs are answered, and this request {reason}; {_WAY_OUT}"
    )


class HideToken(logging.Filter):
    """Keeps a token that someone put into a URL out of the access log."""

    def __init__(self, token: str) -> None:
        super().__init__()
        self._token = token

    def filter(self, record: logging.LogRecord) -> bool:
        if isinstance(record.args, tuple):
            record.args = tuple(map(self._hidden, record.args))
        return True

    def _hidden(self, part: object) -> object:
        if isinstance(part, str) and (self._token in part or self._token in unquote(part)):
            return "(hidden: it holds the token)"
        return part

"""Without a token, only the programs of this host's trusted users are answered."""

import os
import pwd
import re
import stat
from pathlib import Path

from starlette.types import Scope

from app.access.peer import peer_uid
from app.http.connection import connection_of
from core.errors import Forbidden

_LOOPBACK_PEERS = frozenset({"127.0.0.1", "::1", "::ffff:127.0.0.1"})
_LOOPBACK_HOST = re.compile(rb"(localhost\.?|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_FORWARDING = re.compile(rb"via|.*forwarded.*|.*-(real|client|connecting)-ip")
_HARMLESS = frozenset(
    {b"accept", b"accept-encoding", b"content-length", b"content-type", b"host", b"user-agent"}
)


def check_local(scope: Scope, group: int | None) -> None:
    """A browser or a proxy on this host connects from loopback too, on behalf of others."""
    headers = dict(scope["headers"])
    _check_not_relayed(headers, scope.get("http_version"))
    host, origin = headers.get(b"host", b""), headers.get(b"origin")
    if origin is not None and origin.partition(b"://")[2] != host:
        raise _refused("came from another origin's page")
    if _is_in_process(scope):
        return
    socket_path = _socket_path(scope)
    if socket_path is None:
        if not scope.get("client") or scope["client"][0] not in _LOOPBACK_PEERS:
            raise _refused("came from neither 127.0.0.1, ::1 nor the Unix socket")
        if not _LOOPBACK_HOST.fullmatch(host):
            raise _refused("has a Host other than localhost, 127.0.0.1 or [::1]")
    connection = connection_of(scope)
    if connection is not None and connection.peer_is_trusted:
        return
    if socket_path is None:
        _check_user(peer_uid(scope["client"], scope["server"]), group)
    elif _is_open_to_all(socket_path):
        raise _refused("came through a socket that any user can open")
    if connection is not None:
        connection.peer_is_trusted = True


def _check_not_relayed(headers: dict[bytes, bytes], http_version: str | None) -> None:
    for name in headers.keys() - _HARMLESS:
        if _FORWARDING.fullmatch(name):
            raise _refused(f"came through a proxy (it has the header {name.decode('latin1')})")
    if headers.get(b"sec-fetch-site") == b"cross-site":
        raise _refused("came from another site's page")
    if http_version == "1.0" and headers.get(b"connection") == b"close":
        raise _refused("came through a proxy (HTTP/1.0 with Connection: close, as nginx sends)")


def _is_in_process(scope: Scope) -> bool:
    """The made-up addresses of Starlette's TestClient and of httpx's ASGITransport."""
    host, port = scope.get("client") or ("", 0)
    from_a_server = "spec_version" in scope.get("asgi", {})
    return host == "testclient" or ((host, port) == ("127.0.0.1", 123) and not from_a_server)


def _socket_path(scope: Scope) -> Path | None:
    """Only a Unix socket has no port."""
    address, port = scope.get("server") or ("", 0)
    return Path(address).absolute() if port is None and not scope.get("client") else None


def _is_open_to_all(socket_path: Path) -> bool:
    """Plain uvicorn gives its socket mode 0666, which leaves only the folders to guard it."""
    try:
        writable = socket_path.stat().st_mode & stat.S_IWOTH
        folders = socket_path.resolve().parents
        return bool(writable) and all(folder.stat().st_mode & stat.S_IXOTH for folder in folders)
    except OSError, ValueError:  # such as an abstract socket, which has no mode
        return True


def _check_user(uid: int | None, group: int | None) -> None:
    if uid is None:
        raise _refused("came from a caller whom the kernel cannot identify")
    if uid not in (0, os.geteuid()) and not (group is not None and _is_member(uid, group)):
        raise _refused(f"came from the user with uid {uid}, who does not run the service")


def _is_member(uid: int, group: int) -> bool:
    try:
        user = pwd.getpwuid(uid)
    except KeyError:
        return False
    return group in os.getgrouplist(user.pw_name, user.pw_gid)


def _refused(reason: str) -> Forbidden:
    return Forbidden(
        f"without a token only its own user's local programs are answered, and this request "
        f"{reason}; start the service with --token, and send Authorization: Bearer <token>"
    )

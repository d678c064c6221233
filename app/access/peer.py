"""Which user is at the other end of a loopback TCP connection, as the kernel tells it."""

import os
import socket
import struct

type Address = tuple[str, int]

# From <linux/sock_diag.h> and <linux/inet_diag.h>.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_ALL_STATES, _NO_COOKIE = 0xFFFFFFFF, b"\xff" * 8
_REQUEST = struct.Struct("=IHHII BBxxI 4s16s16sI8s")
_REPLY = struct.Struct("=4xH10x 4x 4s44x 12x II")  # type, ports, uid, inode


def peer_uid(client: Address, server: Address) -> int | None:
    """None if the kernel cannot say, as after the client has closed its end."""
    ports = struct.pack("!HH", client[1], server[1])
    try:
        family, source = _packed(client[0])
        request = _REQUEST.pack(
            *(_REQUEST.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0),
            *(family, socket.IPPROTO_TCP, _ALL_STATES),
            *(ports, source, _packed(server[0])[1], 0, _NO_COOKIE),
        )
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.send(request)
            kind, found_ports, uid, inode = _REPLY.unpack_from(kernel.recv(4096))
    except OSError, struct.error:
        return None
    # With no such connection, the kernel answers for a listener on that port, if there is one.
    if kind != _SOCK_DIAG_BY_FAMILY or found_ports != ports or not inode:
        return None
    return int(uid)


def can_identify_callers() -> bool:
    """Some sandboxes have no NETLINK_SOCK_DIAG."""
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as caller,
    ):
        return peer_uid(caller.getsockname(), caller.getpeername()) == os.geteuid()


def _packed(host: str) -> tuple[int, bytes]:
    host = host.removeprefix("::ffff:")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return family, socket.inet_pton(family, host)

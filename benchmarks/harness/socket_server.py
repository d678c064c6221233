"""Takes and gives as many bytes as it is told, and does nothing else: what the socket allows."""

import socket
import struct
import sys

ORDER = struct.Struct("<QQ")  # the bytes that follow, and those to answer with


def main(port: int) -> None:
    block = memoryview(bytearray(1 << 20))
    with socket.create_server(("127.0.0.1", port)) as server:
        while True:
            with server.accept()[0] as peer:
                peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while order := peer.recv(ORDER.size, socket.MSG_WAITALL):
                    taking, giving = ORDER.unpack(order)
                    while taking:
                        taking -= peer.recv_into(block[:taking])
                    peer.sendall(b"\n")
                    while giving:
                        giving -= peer.send(block[:giving])


if __name__ == "__main__":
    main(int(sys.argv[1]))

"""Loopback ports that stay a test's own while its server is down."""

import socket

from support import HOST

_reservations: list[socket.socket] = []


def free_port() -> int:
    """A socket that is bound but not listening refuses connections, and keeps the kernel from giving the
    port to anyone else. A server that sets SO_REUSEADDR can still listen on it."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind((HOST, 0))
    _reservations.append(reservation)
    return reservation.getsockname()[1]


def release_ports() -> None:
    while _reservations:
        _reservations.pop().close()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0

"""TLS and SASL in front of the mock Kafka broker, which has neither."""

import base64
import contextlib
import hashlib
import hmac
import os
import socket
import socketserver
import ssl
import struct
import threading
from collections.abc import Generator
from select import select

from support import HOST

API_VERSIONS, SASL_HANDSHAKE, SASL_AUTHENTICATE = 18, 17, 36
AUTHENTICATION_FAILED = 58
ITERATIONS = 4096
USER, PASSWORD = "router", "s3cret-pw"

# Is sent each of the client's messages, yields each answer, and returns the last answer, or None to refuse.
Login = Generator[bytes, bytes, bytes | None]


def plain() -> Login:
    message = yield b""
    return b"" if message.split(b"\0")[1:] == [USER.encode(), PASSWORD.encode()] else None


def scram(digest: str) -> Login:
    """The server's side of RFC 5802."""
    first = (yield b"").removeprefix(b"n,,")
    fields = dict(field.split(b"=", 1) for field in first.split(b","))
    salt = os.urandom(16)
    challenge = b"r=%sgate,s=%s,i=%d" % (fields[b"r"], base64.b64encode(salt), ITERATIONS)
    final, _, proof = (yield challenge).rpartition(b",p=")
    transcript = b",".join([first, challenge, final])
    salted = hashlib.pbkdf2_hmac(digest, PASSWORD.encode(), salt, ITERATIONS)
    client_key, server_key = (hmac.digest(salted, name, digest) for name in (b"Client Key", b"Server Key"))
    signature = hmac.digest(hashlib.new(digest, client_key).digest(), transcript, digest)
    expected = bytes(a ^ b for a, b in zip(client_key, signature, strict=True))
    if fields[b"n"] != USER.encode() or base64.b64decode(proof) != expected:
        return None
    return b"v=" + base64.b64encode(hmac.digest(server_key, transcript, digest))


def read_frame(peer: socket.socket) -> bytes:
    def read(count: int) -> bytes:
        data = b""
        while len(data) < count:
            if not (chunk := peer.recv(count - len(data))):
                raise ConnectionResetError
            data += chunk
        return data

    return read(int.from_bytes(read(4), "big"))


def sized(data: bytes, width: int = 4) -> bytes:
    return len(data).to_bytes(width, "big") + data


class Gate(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, broker_port: int, tls: ssl.SSLContext | None, mechanism: str | None) -> None:
        super().__init__((HOST, 0), Visit)
        self.port = self.server_address[1]
        self.broker_port, self.tls, self.mechanism = broker_port, tls, mechanism
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class Visit(socketserver.BaseRequestHandler):
    server: Gate

    def handle(self) -> None:
        tls = self.server.tls
        with (
            contextlib.suppress(OSError),
            tls.wrap_socket(self.request, server_side=True) if tls else self.request as client,
            socket.create_connection((HOST, self.server.broker_port)) as broker,
        ):
            if self.server.mechanism and not self.log_in(client, broker, self.server.mechanism):
                return
            while True:
                for source in select([client, broker], [], [])[0]:
                    # More than a TLS record holds, so that none stays behind where `select` cannot see it.
                    if not (chunk := source.recv(65536)):
                        return
                    (broker if source is client else client).sendall(chunk)

    @staticmethod
    def log_in(client: socket.socket, broker: socket.socket, mechanism: str) -> bool:
        login = (
            plain()
            if mechanism == "PLAIN"
            else scram(mechanism.removeprefix("SCRAM-").replace("-", "").lower())
        )
        next(login)
        while True:
            request = read_frame(client)
            api, version, correlation, id_length = struct.unpack_from(">hh4sh", request)
            body = request[10 + id_length :]
            if api == API_VERSIONS:
                broker.sendall(sized(request))
                answer = read_frame(broker)
                # The mock refuses the newest version of this request, and the client falls back to the first.
                if version == 0:
                    count = int.from_bytes(answer[6:10], "big") + 2
                    sasl = struct.pack(">6h", SASL_HANDSHAKE, 0, 1, SASL_AUTHENTICATE, 0, 0)
                    answer = answer[:6] + count.to_bytes(4, "big") + answer[10:] + sasl
                client.sendall(sized(answer))
            elif api == SASL_HANDSHAKE and body[2:] == mechanism.encode():
                client.sendall(sized(correlation + struct.pack(">hi", 0, 1) + body))
            elif api == SASL_AUTHENTICATE:
                try:
                    reply, is_last = login.send(body[4:]), False
                except StopIteration as end:
                    reply, is_last = end.value, True
                code, text = (AUTHENTICATION_FAILED, b"wrong password") if reply is None else (0, b"")
                client.sendall(
                    sized(correlation + struct.pack(">h", code) + sized(text, 2) + sized(reply or b""))
                )
                if is_last:
                    return reply is not None
            else:
                return False

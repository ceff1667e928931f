"""An AMQP connection that hides nothing: methods go out as given, and come in as the broker sent them."""

import socket
from typing import NamedTuple

from pika import frame, spec
from pika.amqp_object import Method

PATIENCE_S = 30
CAPABILITIES = {"consumer_cancel_notify": True, "basic.nack": True}

Address = tuple[str, int]


class Incoming(NamedTuple):
    channel: int
    method: Method
    properties: spec.BasicProperties | None = None
    body: bytes = b""


class Connection:
    def __init__(self, address: Address) -> None:
        self._socket = socket.create_connection(address, timeout=PATIENCE_S)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._input = self._socket.makefile("rb")
        self._socket.sendall(frame.ProtocolHeader().marshal())
        self.receive()
        self.send(0, spec.Connection.StartOk({"capabilities": CAPABILITIES}, "PLAIN", "\0guest\0guest"))
        self.receive()
        self.send(0, spec.Connection.TuneOk(channel_max=64, frame_max=131072, heartbeat=0))
        self.send(0, spec.Connection.Open("/"))
        self.receive()

    def send(self, channel: int, method: Method) -> None:
        self._socket.sendall(frame.Method(channel, method).marshal())

    def send_content(self, channel: int, properties: spec.BasicProperties, body: bytes) -> None:
        header = frame.Header(channel, len(body), properties)
        self._socket.sendall(header.marshal() + frame.Body(channel, body).marshal())

    def receive(self) -> Incoming:
        first = self._read_frame()
        if not spec.has_content(first.method.INDEX):
            return Incoming(first.channel_number, first.method)
        header, body = self._read_frame(), b""
        while len(body) < header.body_size:
            body += self._read_frame().fragment
        return Incoming(first.channel_number, first.method, header.properties, body)

    def close(self) -> None:
        self._input.close()
        self._socket.close()

    def _read_frame(self) -> frame.Frame:
        head = self._input.read(spec.FRAME_HEADER_SIZE)
        if not head:
            raise ConnectionError("the broker hung up")
        rest = self._input.read(int.from_bytes(head[3:]) + spec.FRAME_END_SIZE)
        return frame.decode_frame(head + rest)[1]

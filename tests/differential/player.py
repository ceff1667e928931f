"""Plays operations against one broker, and records what each one causes."""

from collections import defaultdict
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from pika import spec
from pika.amqp_object import Method

from connection import Address, Connection, Incoming
from operations import (
    CONFIRMING,
    NO_ACK_SUFFIX,
    PREFIX,
    SPARE,
    TRANSACTIONAL,
    Call,
    Disconnect,
    Drain,
    Fields,
    Operation,
    Publish,
    Seat,
    Settle,
)
from wording import describe

PROBING = SPARE + 1
UNKNOWN_TAG = 999_999
# Cancelling a consumer that does not exist is a round trip with no effect.
NO_CONSUMER = "nobody"

# Lists of events that have an order, under the name of the channel, consumer or queue that had them.
Observation = dict[str, list[str]]


@dataclass(frozen=True, order=True)
class Unsettled:
    """Sorts alike on every broker, however the deliveries of one step were interleaved."""

    step: int
    consumer: str
    tag: int


@dataclass
class Channel:
    unsettled: list[Unsettled] = field(default_factory=list)
    uncommitted: list[Unsettled] = field(default_factory=list)


class Player:
    def __init__(self, address: Address, prefix: str) -> None:
        self._address, self._prefix = address, prefix
        self._connections: dict[int, Connection] = {}
        self._channels: dict[Seat, Channel] = {}
        # For each queue, a connection that may use it.
        self._queues: dict[str, int] = {}
        self._quorum_queues: set[str] = set()
        self._exchanges: set[str] = set()
        self._events: Observation = defaultdict(list)
        self._step = 0

    def play(self, operation: Operation) -> None:
        self._step += 1
        self._events.clear()
        match operation:
            case Call(seat, method, fields):
                self._record_call(seat, self._method(method, fields))
            case Publish(seat, fields, properties, body):
                self._send(seat, self._method("Basic.Publish", fields))
                content = spec.BasicProperties(**self._with_prefix(properties))
                self._connections[seat.connection].send_content(seat.channel, content, body.encode())
                self._flush(seat)
            case Settle():
                self._settle(operation)
            case Drain(seat, queue):
                get = self._method("Basic.Get", {"queue": queue, "no_ack": True})
                while get.queue in self._queues and isinstance(
                    self._record_call(seat, get), spec.Basic.GetOk
                ):
                    pass
            case Disconnect(connection) if connection in self._connections:
                self._call(Seat(connection, 0), spec.Connection.Close(200, "", 0, 0))

    def observe(self) -> Observation:
        """Go round every queue and channel, and return all that the last operation has caused so far."""
        counts = {}
        for queue, connection in list(self._queues.items()):
            reply = self._call(Seat(connection, PROBING), spec.Queue.Declare(queue=queue, passive=True))
            if getattr(reply.method, "reply_code", None) == spec.NOT_FOUND:
                del self._queues[queue]
            else:
                counts[f"queue {queue}"] = [self._describe_reply(reply)]
        for seat in list(self._channels):
            if seat.channel != PROBING:
                self._flush(seat)
        return {source: list(events) for source, events in self._events.items()} | counts

    def clean_up(self) -> None:
        for queue, connection in self._queues.items():
            self._call(Seat(connection, PROBING), spec.Queue.Delete(queue=queue))
        for exchange in self._exchanges:
            self._call(Seat(0, PROBING), spec.Exchange.Delete(exchange=exchange))
        for connection in list(self._connections):
            self.play(Disconnect(connection))

    def _method(self, name: str, fields: Fields) -> Method:
        return attrgetter(name)(spec)(**self._with_prefix(fields))

    def _with_prefix(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._with_prefix(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self._with_prefix(item) for item in value]
        return value.replace(PREFIX, self._prefix) if isinstance(value, str) else value

    def _settle(self, settle: Settle) -> None:
        channel, fields = self._open(settle.seat), settle.fields | {"delivery_tag": UNKNOWN_TAG}
        if settle.pick is not None:
            if not channel.unsettled:
                return
            chosen = [sorted(channel.unsettled)[settle.pick % len(channel.unsettled)]]
            if fields.get("multiple"):
                older = [other for other in channel.unsettled if other.step <= chosen[0].step]
                # Known difference: RabbitMQ carries out a nack one consumer at a time.
                fields["multiple"] = settle.method == "Basic.Ack" or len({one.consumer for one in older}) == 1
                chosen = older if fields["multiple"] else chosen
            fields["delivery_tag"] = max(delivery.tag for delivery in chosen)
            channel.unsettled = [other for other in channel.unsettled if other not in chosen]
            channel.uncommitted += chosen
        self._send(settle.seat, self._method(settle.method, fields))
        self._flush(settle.seat)

    def _record_call(self, seat: Seat, method: Method) -> Method:
        channel = self._open(seat)
        if isinstance(method, spec.Basic.Recover):
            channel.unsettled.clear()
        reply = self._call(seat, method)
        match reply.method:
            case spec.Queue.DeclareOk(queue=queue):
                self._queues[queue] = seat.connection
                if (method.arguments or {}).get("x-queue-type") == "quorum":
                    self._quorum_queues.add(queue)
            case spec.Exchange.DeclareOk() if self._prefix in method.exchange:
                self._exchanges.add(method.exchange)
            case spec.Basic.GetOk(delivery_tag=tag) if not method.no_ack:
                channel.unsettled.append(Unsettled(self._step, "", tag))
            case spec.Tx.CommitOk():
                channel.uncommitted = []
            case spec.Tx.RollbackOk():
                channel.unsettled, channel.uncommitted = channel.unsettled + channel.uncommitted, []
        self._events[f"channel {seat}"].append(self._describe_reply(reply))
        return reply.method

    def _describe_reply(self, reply: Incoming) -> str:
        if isinstance(reply.method, spec.Queue.DeclareOk) and reply.method.queue in self._quorum_queues:
            # Known difference: whom RabbitMQ counts as a quorum queue's consumers.
            reply.method.consumer_count = None
        return describe(reply)

    def _flush(self, seat: Seat) -> None:
        if seat in self._channels:
            reply = self._call(seat, spec.Basic.Cancel(NO_CONSUMER))
            if not isinstance(reply.method, spec.Basic.CancelOk):
                self._events[f"channel {seat}"].append(describe(reply))

    def _open(self, seat: Seat) -> Channel:
        if seat.connection not in self._connections:
            self._connections[seat.connection] = Connection(self._address)
        if seat not in self._channels:
            self._channels[seat] = Channel()
            self._call(seat, spec.Channel.Open())
            if mode := {CONFIRMING: spec.Confirm.Select, TRANSACTIONAL: spec.Tx.Select}.get(seat.channel):
                self._call(seat, mode())
        return self._channels[seat]

    def _send(self, seat: Seat, method: Method) -> None:
        if seat.channel != 0:
            self._open(seat)
        self._connections[seat.connection].send(seat.channel, method)

    def _call(self, seat: Seat, method: Method) -> Incoming:
        """Return the reply, or the close that came in its place. Record whatever comes before."""
        self._send(seat, method)
        while True:
            incoming = self._connections[seat.connection].receive()
            source = Seat(seat.connection, incoming.channel)
            self._follow_close(source, incoming.method)
            if not self._record_notice(source, incoming):
                if incoming.channel in (0, seat.channel):
                    return incoming
                self._events[f"channel {source}"].append(describe(incoming))

    def _follow_close(self, seat: Seat, method: Method) -> None:
        if isinstance(method, spec.Channel.Close):
            self._connections[seat.connection].send(seat.channel, spec.Channel.CloseOk())
        if isinstance(method, spec.Connection.Close):
            self._connections[seat.connection].send(0, spec.Connection.CloseOk())
        if isinstance(method, spec.Channel.Close | spec.Channel.CloseOk):
            del self._channels[seat]
        if isinstance(method, spec.Connection.Close | spec.Connection.CloseOk):
            self._connections.pop(seat.connection).close()
            self._channels = {at: kept for at, kept in self._channels.items() if at[0] != seat.connection}

    def _record_notice(self, seat: Seat, incoming: Incoming) -> bool:
        """False if it is not something that a broker sends unasked on an open channel."""
        match incoming.method:
            case spec.Basic.Deliver(consumer_tag=consumer, delivery_tag=tag):
                self._events[f"consumer {seat} {consumer}"].append(describe(incoming))
                if seat in self._channels and not consumer.endswith(NO_ACK_SUFFIX):
                    self._channels[seat].unsettled.append(Unsettled(self._step, consumer, tag))
            case spec.Basic.Cancel(consumer_tag=consumer):
                self._events[f"consumer {seat} {consumer}"].append(describe(incoming))
            case spec.Basic.Ack(delivery_tag=tag) | spec.Basic.Nack(delivery_tag=tag):
                # One publish is open at a time, so `multiple` says nothing.
                self._events[f"publisher {seat}"].append(f"{incoming.method.NAME} {tag}")
            case spec.Basic.Return():
                self._events[f"publisher {seat}"].append(describe(incoming))
            case _:
                return False
        return True

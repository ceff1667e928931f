"""Numbered messages from a thread, and the check that the acknowledged ones arrive in order."""

import contextlib
import json
import threading
from collections.abc import Callable, Iterable
from typing import Any, Self

from pika.adapters.utils.connection_workflow import AMQPConnectorException
from pika.exceptions import AMQPError

from support import eventually, pump_until
from support.amqp import Amqp, Consumer, publish
from support.mqtt import Disconnected, MqttClient, Refused

from .server import Server

# Sends one payload, and says whether the server acknowledged it.
Send = Callable[[bytes], bool]
RETRY_S = 0.05
FIRST_ERROR_CODE = 0x80


def numbered(number: int) -> bytes:
    return json.dumps({"n": number}).encode()


def number_in(payload: bytes) -> Iterable[int]:
    return [json.loads(payload)["n"]]


def assert_complete_and_ordered(acknowledged: Iterable[int], received: Iterable[int]) -> None:
    """Nothing acknowledged is lost, and order holds apart from repeats."""
    owed = set(acknowledged)
    assert owed, "nothing was acknowledged"
    # A message that was never acknowledged has no promised place.
    firsts = [number for number in dict.fromkeys(received) if number in owed]
    lost = sorted(owed.difference(firsts))
    assert not lost, f"{len(lost)} of {len(owed)} acknowledged messages are lost, from {lost[:10]}"
    overtaken = [pair for pair in zip(firsts, firsts[1:], strict=False) if pair[0] > pair[1]]
    assert not overtaken, f"out of order: {overtaken[:10]}"


class Load:
    """Publishes {"n": 0}, {"n": 1} and so on inside a `with`, and reconnects whenever it has to."""

    def __init__(
        self,
        connect: Callable[[contextlib.ExitStack], Send],
        pause_s: float = 0.002,
        payload: Callable[[int], bytes] = numbered,
    ) -> None:
        self.acknowledged: list[int] = []
        self._connect = connect
        self._pause_s = pause_s
        self._payload = payload
        self._next = 0
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._failure: BaseException | None = None

    @classmethod
    def mqtt(cls, server: Server, topic: str, qos: int = 1, **options: Any) -> Self:
        def connect(cleanup: contextlib.ExitStack) -> Send:
            client = server.mqtt()
            cleanup.callback(client.disconnect)
            return lambda payload: client.publish(topic, payload, qos) < FIRST_ERROR_CODE

        return cls(connect, **options)

    @classmethod
    def amqp(cls, server: Server, exchange: str, key: str, **options: Any) -> Self:
        def connect(cleanup: contextlib.ExitStack) -> Send:
            amqp = Amqp(server.port)
            cleanup.callback(amqp.disconnect)
            channel = amqp.channel()

            def send(payload: bytes) -> bool:
                publish(channel, exchange, key, payload, delivery_mode=2)
                return True

            return send

        return cls(connect, **options)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()
        if self._failure:
            raise self._failure

    def advance(self, count: int) -> None:
        """Wait until this many more have been acknowledged."""
        goal = len(self.acknowledged) + count
        eventually(lambda: self._failure or len(self.acknowledged) >= goal, f"{count} more acknowledgements")

    def assert_delivered(
        self, receiver: MqttClient | Consumer, numbers: Callable[[bytes], Iterable[int]] = number_in
    ) -> list[int]:
        """Take from the receiver until all has come, and check it. Returns the numbers as they came."""
        received: list[int] = []
        missing = set(self.acknowledged)

        def has_all() -> bool:
            for message in receiver.take(len(receiver.inbox)):
                arrived = list(numbers(message.body if isinstance(receiver, Consumer) else message.payload))
                received.extend(arrived)
                missing.difference_update(arrived)
            return not missing

        try:
            pump_until(receiver.pump, has_all, "every acknowledged message")
        finally:
            assert_complete_and_ordered(self.acknowledged, received)
        return received

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                with contextlib.ExitStack() as cleanup:
                    self._publish(self._connect(cleanup))
            except (OSError, AMQPError, AMQPConnectorException, Disconnected, Refused):
                self._stopping.wait(RETRY_S)
            except BaseException as failure:
                self._failure = failure
                return

    def _publish(self, send: Send) -> None:
        while not self._stopping.wait(self._pause_s):
            number, self._next = self._next, self._next + 1
            if send(self._payload(number)):
                self.acknowledged.append(number)

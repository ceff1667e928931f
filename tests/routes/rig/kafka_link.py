"""The configuration and the fixtures that tests of Kafka links share."""

import contextlib
import functools
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence

import pytest
from confluent_kafka import Message

from support import HOST, eventually
from support.amqp import Consumer

from .kafka import Kafka
from .router import BINARY, Router

GROUP = "corelane"

INBOUND = """
[route.in]
from = { link = "k", topic = "events" }
to = { queue = "events" }
"""
BY_PATTERN = INBOUND.replace('topic = "events"', 'pattern = "^events"')
COPY = BY_PATTERN.replace("route.in", "route.copy").replace('"events"', '"copies"')
OUTBOUND = """
[route.out]
from = { topic = "out/#rest" }
to = { link = "k", topic = "events", key = "$rest" }
"""


@functools.cache
def has_kafka() -> bool:
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as config:
        config.write(f'[link.k]\nurl = "kafka://{HOST}:9092"\n')
        config.flush()
        check = subprocess.run([BINARY, "check", "--config", config.name], capture_output=True, text=True)
    assert check.returncode == 0 or "--features kafka" in check.stderr, check.stderr
    return check.returncode == 0


@pytest.fixture
def kafka() -> Iterator[Kafka]:
    if not has_kafka():
        pytest.skip("the router is built without `--features kafka`")
    with contextlib.closing(Kafka()) as cluster:
        yield cluster


def config(kafka: Kafka, routes: str, *settings: str) -> str:
    return "\n".join(
        ["[link.k]", f'url = "kafka://{kafka.address}"', 'metadata_refresh = "1s"', *settings, routes]
    )


@pytest.fixture
def on_kafka(kafka: Kafka, routers: Callable[[str], Router]) -> Callable[..., Router]:
    """Starts a router with these routes on link `k`, and waits until the link is up."""

    def start(routes: str, *settings: str) -> Router:
        router = routers(config(kafka, routes, *settings))
        router.await_link("k", "up")
        return router

    return start


def consumer(router: Router, queue: str = "events") -> Consumer:
    return Consumer(router.channel(), router.amqp.queue(name=queue), auto_ack=True)


def await_committed(kafka: Kafka, topic: str, offsets: list[int], group: str = GROUP) -> None:
    eventually(
        lambda: kafka.committed(group, topic, len(offsets)) == offsets, f"offsets {offsets} in {topic}"
    )


def values(records: Sequence[Message]) -> list[bytes | None]:
    return [record.value() for record in records]

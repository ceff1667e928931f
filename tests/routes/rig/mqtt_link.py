"""The configuration that tests of MQTT links share, and bursts of messages."""

from collections.abc import Callable, Sequence

from support import HOST
from support.mqtt import MqttClient

from .router import Router

VERSIONS = ("3.1", "3.1.1", "5")
UP = '[route.up]\nfrom = { topic = "up/#" }\nto = { link = "far" }\n'
DOWN = '[route.down]\nfrom = { link = "far", topic = "down/#" }\nto = { vhost = "/" }\n'


def link(port: int, version: str = "3.1.1", extra: str = "", scheme: str = "mqtt") -> str:
    path = "/ws" if scheme.startswith("ws") else ""
    return f'[link.far]\nurl = "{scheme}://{HOST}:{port}{path}"\nmqtt_version = "{version}"\n{extra}\n'


def linked(routers: Callable[[str], Router], config: str) -> Router:
    router = routers(config)
    router.await_link("far", "up")
    return router


def numbers(count: int) -> list[bytes]:
    return [b"%d" % number for number in range(count)]


def publish_all(client: MqttClient, topic: str, payloads: Sequence[bytes], qos: int = 1) -> None:
    """Returns when the last is acknowledged, and so all are."""
    for payload in payloads[:-1]:
        client.paho.publish(topic, payload, qos)
    client.publish(topic, payloads[-1], qos)

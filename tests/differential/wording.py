"""Turns what a broker sent into text that leaves out what two brokers need not agree on."""

from typing import Any

from connection import Incoming

# Tags follow the order in which different queues happen to deliver.
UNCOMPARED_FIELDS = {"delivery_tag", "time"}


def describe(incoming: Incoming) -> str:
    text = f"{incoming.method.NAME} {_show(vars(incoming.method))}"
    if incoming.properties is not None:
        text += f" {incoming.body.decode()} {_show(vars(incoming.properties))}"
    return text


def _show(value: Any) -> str:
    if isinstance(value, dict):
        # Known difference: RabbitMQ leaves `CC` on a dead letter whose keys it has replaced.
        left_out = UNCOMPARED_FIELDS | ({"CC"} if "x-death" in value else set())
        names = (name for name in sorted(value) if name not in left_out and value[name] is not None)
        return "{" + ", ".join(f"{name}: {_show(value[name])}" for name in names) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_show, value)) + "]"
    return repr(value)

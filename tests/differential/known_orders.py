"""Recognises the known differences of order that a sequence cannot be planned around."""

import re
from itertools import zip_longest

from comparison import Difference
from operations import Call, Operation

CONSUMER_TAG = re.compile(r"consumer_tag: '.*?'")
REDELIVERY = re.compile(r"redelivered: True.*?\} (m\d+)")


def explain(difference: Difference, sequence: list[Operation]) -> bool:
    played = sequence[: difference.step + 1]
    return _is_requeue_order(difference, played[-1]) or _is_turn_after_prefetch(difference, played)


def _is_turn_after_prefetch(difference: Difference, played: list[Operation]) -> bool:
    """The same deliveries went to other consumers: in RabbitMQ one that reaches its limit keeps its turn."""
    sources = difference.sources()
    expected, actual = (
        sorted(CONSUMER_TAG.sub("", event) for source in sources for event in seen.get(source, []))
        for seen in (difference.rabbitmq, difference.router)
    )
    is_limited = any(isinstance(step, Call) and step.fields.get("prefetch_count") for step in played)
    return is_limited and len(sources) > 1 and expected == actual


def _is_requeue_order(difference: Difference, operation: Operation) -> bool:
    """Each list of events parts where the brokers redeliver different messages."""
    is_recover = isinstance(operation, Call) and operation.method == "Basic.Recover"
    for source in difference.sources():
        pairs = zip_longest(
            difference.rabbitmq.get(source, []), difference.router.get(source, []), fillvalue=""
        )
        expected, actual = next(pair for pair in pairs if pair[0] != pair[1])
        bodies = {match[1] for event in (expected, actual) if (match := REDELIVERY.search(event))}
        is_quorum = "x-delivery-count" in expected
        if len(bodies) != 2 or not (is_quorum or is_recover):
            return False
    return True

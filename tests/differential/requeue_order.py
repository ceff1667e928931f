"""Recognises the one known difference that a sequence cannot be planned around.

corelane gives each requeued message its old place. RabbitMQ's quorum queues keep them in the order in which
they came back, and its classic queues take back, and deliver again, one consumer's messages at a time.
"""

import re
from itertools import zip_longest

from comparison import Difference
from operations import Call, Operation

REDELIVERY = re.compile(r"redelivered: True.*?\} (m\d+)")


def explains(difference: Difference, operation: Operation) -> bool:
    """True if each list of events parts where the brokers redeliver different messages."""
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

"""The names, keys and arguments that sequences are made of. There are few, so that operations collide."""

from operations import PREFIX, Fields

QUEUES = [f"{PREFIX}q{number}" for number in range(3)]
EXCHANGES = [f"{PREFIX}x{number}" for number in range(3)]
EXCHANGE_TYPES = ["direct", "fanout", "topic", "headers"]
ODD_QUEUES = [f"{PREFIX}missing", f"amq.{PREFIX}q", ""]
ODD_EXCHANGES = [f"{PREFIX}missing", f"amq.{PREFIX}x", ""]

ROUTING_KEYS = ["a", "a", "b", "a.b", "a.b.c", "", "a..b"]
BINDING_KEYS = ["a", "a", "b", "a.b", "", "#", "#", "*", "a.*", "a.#", "#.b", "*.*.#"]
HEADERS: list[Fields] = [{}, {"k": 1}, {"k": "1"}, {"k": 1, "l": True}, {"l": True}, {"k": 2, "x-m": "v"}]
MATCH_MODES = ["all", "any", "all-with-x", "any-with-x"]

# Any argument with any of these: most pairs are invalid, and none makes anything happen at a later time.
ODD_VALUES = [-1, 0, "text", True, 10**12]
QUEUE_ARGUMENTS = [
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-dead-letter-strategy",
    "x-delivery-limit",
    "x-expires",
    "x-max-age",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-priority",
    "x-message-ttl",
    "x-overflow",
    "x-queue-leader-locator",
    "x-queue-mode",
    "x-queue-type",
    "x-queue-version",
    "x-single-active-consumer",
    "x-unknown",
]
ODD_PROPERTIES: list[Fields] = [
    {"expiration": "soon"},
    {"expiration": "-1"},
    {"user_id": "somebody"},
    {"headers": {"CC": "a"}},
    {"headers": {"BCC": 1}},
    {"reply_to": "amq.rabbitmq.reply-to"},
]
PROPERTIES: Fields = {
    "content_type": "text/plain",
    "correlation_id": "c",
    "delivery_mode": 2,
    "expiration": "3600000",
    "message_id": "m",
    "reply_to": "r",
    "timestamp": 1_700_000_000,
    "user_id": "guest",
}
CLOSE: Fields = {"reply_code": 200, "reply_text": "", "class_id": 0, "method_id": 0}


def dead_letter_queue(queue: str) -> str:
    return f"{queue}.dead"

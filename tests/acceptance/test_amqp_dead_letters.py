"""Expiry, length limits and dead-lettering."""

import time
from datetime import datetime

import pytest
from pika.exceptions import NackError

from support.amqp import (
    Consumer,
    await_ready,
    bodies,
    dead_letter_to,
    drain,
    enqueue,
    get,
    publish,
    ready,
)


def test_a_rejected_message_is_dead_lettered_with_its_history(amqp, ch):
    source, graveyard = amqp.exchange("topic"), amqp.exchange("topic")
    queue = amqp.queue({"x-dead-letter-exchange": graveyard}, bind=(source, "#"))
    dead = amqp.queue(bind=(graveyard, "order.created"))
    publish(ch, source, "order.created", b"poison", headers={"tenant": "a"}, expiration="60000")
    ch.basic_reject(get(ch, queue, auto_ack=False).tag, requeue=False)
    letter = get(ch, dead)
    assert (letter.method.exchange, letter.method.redelivered, letter.props.expiration) == (
        graveyard,
        False,
        None,
    )
    [death] = letter.headers.pop("x-death")
    assert isinstance(death.pop("time"), datetime)
    origin = {"queue": queue, "reason": "rejected", "exchange": source}
    assert death == {**origin, "count": 1, "routing-keys": ["order.created"], "original-expiration": "60000"}
    summary = {
        f"x-{which}-death-{name}": value for which in ("first", "last") for name, value in origin.items()
    }
    assert letter.headers == {"tenant": "a", **summary}


def test_the_shorter_of_queue_and_message_ttl_expires_a_message_without_any_consumer(amqp, ch, dead_letters):
    for queue_ttl, message_ttl in ((200, "60000"), (60000, "200")):
        queue = amqp.queue({"x-message-ttl": queue_ttl, **dead_letter_to(dead_letters)})
        started = time.monotonic()
        enqueue(ch, queue, b"stale", expiration=message_ttl)
        letter = get(ch, dead_letters)
        assert time.monotonic() - started >= 0.19
        assert (letter.key, letter.headers["x-death"][0]["reason"], ready(ch, queue)) == (
            dead_letters,
            "expired",
            0,
        )


def test_a_retry_loop_counts_its_rounds_in_x_death(amqp, ch):
    work, wait = amqp.queue_name(), amqp.queue_name()
    amqp.queue(dead_letter_to(wait), name=work)
    amqp.queue({"x-message-ttl": 20, **dead_letter_to(work)}, name=wait)
    enqueue(ch, work, b"flaky")
    worker = Consumer(ch, work)
    for _ in range(3):
        ch.basic_nack(worker.next().tag, requeue=False)
    headers = worker.next().headers
    history = [(death["queue"], death["reason"], death["count"]) for death in headers["x-death"]]
    assert history == [(wait, "expired", 3), (work, "rejected", 3)]
    assert (headers["x-first-death-queue"], headers["x-last-death-queue"]) == (work, wait)


@pytest.mark.parametrize(
    ("overflow", "refused", "kept", "dead"),
    [
        ("drop-head", False, [b"2", b"3"], [b"1"]),
        ("reject-publish", True, [b"1", b"2"], []),
        ("reject-publish-dlx", True, [b"1", b"2"], [b"3"]),
    ],
    ids=["drop-head", "reject-publish", "reject-publish-dlx"],
)
def test_overflow_modes(amqp, ch, dead_letters, overflow, refused, kept, dead):
    queue = amqp.queue({"x-max-length": 2, "x-overflow": overflow, **dead_letter_to(dead_letters)})
    enqueue(ch, queue, b"1", b"2")
    if refused:
        with pytest.raises(NackError):
            enqueue(ch, queue, b"3")
    else:
        enqueue(ch, queue, b"3")
    assert bodies(drain(ch, queue)) == kept
    await_ready(ch, dead_letters, len(dead))
    letters = [(letter.body, letter.headers["x-first-death-reason"]) for letter in drain(ch, dead_letters)]
    assert letters == [(body, "maxlen") for body in dead]


def test_the_byte_limit_counts_only_bodies_of_ready_messages(amqp, ch):
    queue = amqp.queue({"x-max-length-bytes": 8})
    enqueue(ch, queue, b"held")
    get(ch, queue, auto_ack=False)
    enqueue(ch, queue, b"aaaa", b"bbbb", b"cccc", headers={"padding": "x" * 100})
    assert bodies(drain(ch, queue)) == [b"bbbb", b"cccc"]

"""Declaring AMQP queues and exchanges, how long they last, and quorum queues."""

from pika import spec
from pika.exceptions import NackError, UnroutableError

from support import eventually
from support.amqp import (
    Consumer,
    bodies,
    channel_error,
    connection_error,
    dead_letter_to,
    drain,
    enqueue,
    exchange_exists,
    get,
    publish,
    queue_exists,
)

QUORUM = {"x-queue-type": "quorum"}


# Declarations and lifecycles


def test_a_queue_must_be_redeclared_with_the_same_flags_and_known_arguments(amqp, ch):
    original = {"durable": True, "arguments": {"x-message-ttl": 60000}}
    queue = amqp.queue(original["arguments"])
    for change in (
        {"durable": False},
        {"auto_delete": True},
        {"arguments": {}},
        {"arguments": {"x-message-ttl": 60001}},
        {"arguments": {"x-message-ttl": 60000, "x-max-length": 5}},
    ):
        with channel_error(406):
            ch.connection.channel().queue_declare(queue, **original | change)
    for extra in ({"x-queue-type": "classic"}, {"x-unknown-to-the-broker": 1}):
        ch.queue_declare(queue, durable=True, arguments=original["arguments"] | extra)
    ch.queue_declare(queue, passive=True, auto_delete=True)


def test_an_exchange_must_be_redeclared_with_the_same_type_and_flags(amqp, ch):
    exchange, original = amqp.exchange("topic"), {"exchange_type": "topic", "durable": True}
    for change in (
        {"exchange_type": "direct"},
        {"durable": False},
        {"auto_delete": True},
        {"internal": True},
        {"arguments": {"alternate-exchange": "elsewhere"}},
    ):
        with channel_error(406):
            ch.connection.channel().exchange_declare(exchange, **original | change)
    ch.exchange_declare(exchange, **original, arguments={"x-unknown-to-the-broker": 1})
    ch.exchange_declare(exchange, "fanout", passive=True)


def test_an_exclusive_queue_outlives_its_channel_but_not_its_connection(amqp, ch):
    owner, queue = amqp.connect(), amqp.queue_name()
    channel = owner.channel()
    channel.queue_declare(queue, exclusive=True, durable=True)
    channel.close()
    assert queue_exists(owner, queue)
    owner.close()
    eventually(lambda: not queue_exists(ch.connection, queue), "the exclusive queue to go")


def test_an_auto_delete_queue_goes_with_its_last_consumer_and_takes_its_exchange_along(amqp, ch):
    exchange = amqp.exchange("fanout", auto_delete=True)
    queue = amqp.queue(bind=(exchange, ""), auto_delete=True)
    drain(ch, queue)
    first, second = Consumer(ch, queue), Consumer(ch, queue)
    ch.basic_cancel(first.tag)
    assert ch.queue_declare(queue, passive=True).method.consumer_count == 1
    ch.basic_cancel(second.tag)
    eventually(lambda: not queue_exists(ch.connection, queue), "the queue to go")
    eventually(lambda: not exchange_exists(ch.connection, exchange), "the exchange to go")


def test_x_expires_removes_an_unused_queue_but_not_a_consumed_one(amqp, ch, root):
    consumed = amqp.queue({"x-expires": 1000})
    Consumer(ch, consumed)
    amqp.queue({"x-expires": 1200}, bind=("amq.topic", root))

    def unroutable():  # A passive declare would count as use.
        try:
            publish(ch, "amq.topic", root, mandatory=True)
        except UnroutableError:
            return True
        except NackError:  # The publish raced with the deletion.
            return False

    eventually(unroutable, "the unused queue to expire")
    assert queue_exists(ch.connection, consumed)


def test_nowait_methods_get_no_reply_and_an_empty_name_means_the_last_queue(amqp, amqp_wire):
    client, queue, exchange = amqp_wire().open(), amqp.queue_name(), amqp.exchange_name()
    client.send(spec.Exchange.Declare(exchange=exchange, type="direct", nowait=True))
    client.send(spec.Queue.Declare(queue=queue, durable=True, nowait=True))
    client.send(spec.Queue.Bind(queue="", exchange=exchange, routing_key="key", nowait=True))
    client.send(spec.Basic.Consume(queue="", consumer_tag="mine", nowait=True))
    client.publish(exchange, "key", b"hello")
    assert client.expect(spec.Basic.Deliver).consumer_tag == "mine"


# Quorum queues


def test_a_quorum_queue_must_be_durable_shared_and_permanent(amqp, ch):
    for flags in ({"durable": False}, {"exclusive": True}, {"auto_delete": True}):
        with channel_error(406):
            amqp.channel().queue_declare(amqp.queue_name(), arguments=QUORUM, **{"durable": True} | flags)
    queue = amqp.queue({**QUORUM, "x-quorum-initial-group-size": 3})
    enqueue(ch, queue, b"1", b"2")
    assert bodies(Consumer(ch, queue, prefetch=10).take(2)) == [b"1", b"2"]


def test_the_delivery_limit_dead_letters_a_poison_message(amqp, ch, dead_letters):
    queue = amqp.queue({**QUORUM, "x-delivery-limit": 2, **dead_letter_to(dead_letters)})
    enqueue(ch, queue, b"poison")
    worker, counts = Consumer(ch, queue, prefetch=1), []
    for _ in range(3):
        delivery = worker.next()
        counts.append(delivery.headers.get("x-delivery-count"))
        ch.basic_reject(delivery.tag, requeue=True)
    assert counts == [None, 1, 2]
    assert get(ch, dead_letters).headers["x-death"][0]["reason"] == "delivery_limit"


def test_540_for_channel_wide_prefetch_on_a_quorum_queue(amqp, ch):
    queue = amqp.queue(QUORUM)
    ch.basic_qos(prefetch_count=5, global_qos=True)
    with connection_error(540):
        Consumer(ch, queue)

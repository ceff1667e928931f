"""The AMQP handshake, and the reply codes that client libraries depend on."""

import os

import pytest
from pika import spec

from support import unique, wire
from support.amqp import (
    Consumer,
    channel_error,
    enqueue,
    get,
    publish,
    ready,
    round_trip,
)


def test_the_greeting_offers_what_libraries_look_for(amqp_wire):
    start = amqp_wire().start()
    assert (start.version_major, start.version_minor) == (0, 9)
    assert {b"PLAIN", b"AMQPLAIN"} <= set(start.mechanisms.split())
    assert {"product", "version"} <= start.server_properties.keys()
    offered = {name for name, enabled in start.server_properties["capabilities"].items() if enabled}
    assert offered >= {
        "authentication_failure_close",
        "basic.nack",
        "connection.blocked",
        "consumer_cancel_notify",
        "consumer_priorities",
        "direct_reply_to",
        "exchange_exchange_bindings",
        "per_consumer_qos",
        "publisher_confirms",
    }


def test_an_unknown_user_gets_403_and_an_unknown_virtual_host_530(amqp_wire):
    stranger = amqp_wire()
    stranger.log_in(unique("nobody-"), "wrong")
    assert stranger.expect(spec.Connection.Close).reply_code == 403
    lost = amqp_wire()
    lost.log_in()
    lost.tune()
    assert lost.call(spec.Connection.Open(unique("vh-")), spec.Connection.Close, 0).reply_code == 530


def test_403_protects_the_default_exchange_and_the_amq_prefix(amqp):
    queue, connection = amqp.queue(), amqp.connect()
    for attempt in (
        lambda channel: channel.queue_declare(unique("amq."), durable=True),
        lambda channel: channel.exchange_declare(unique("amq."), "topic"),
        lambda channel: channel.exchange_declare("", "direct", durable=True),
        lambda channel: channel.queue_bind(queue, "", "key"),
    ):
        with channel_error(403):
            attempt(connection.channel())
    for kind in ("direct", "fanout", "topic", "headers"):
        connection.channel().exchange_declare(f"amq.{kind}", kind, durable=True)
    connection.channel().exchange_declare("amq.match", "headers", durable=True)


def test_403_for_publishing_to_an_internal_exchange(amqp, ch):
    with channel_error(403):
        publish(ch, amqp.exchange("fanout", internal=True), "")


def test_403_between_an_exclusive_consumer_and_any_other(amqp):
    for first_is_exclusive in (True, False):
        queue = amqp.queue()
        Consumer(amqp.channel(), queue, exclusive=first_is_exclusive)
        with channel_error(403):
            Consumer(amqp.channel(), queue, exclusive=not first_is_exclusive)


def test_404_for_missing_resources_closes_only_that_channel(amqp, ch):
    queue, missing = amqp.queue(), unique("missing-")
    for attempt in (
        lambda channel: channel.queue_declare(missing, passive=True),
        lambda channel: channel.exchange_declare(missing, passive=True),
        lambda channel: channel.queue_bind(missing, "amq.topic", "key"),
        lambda channel: channel.queue_bind(queue, missing, "key"),
        lambda channel: channel.exchange_bind(missing, "amq.topic", "key"),
        lambda channel: channel.queue_purge(missing),
        lambda channel: channel.basic_get(missing),
        lambda channel: Consumer(channel, missing),
        lambda channel: (publish(channel, missing, "key"), round_trip(channel)),
    ):
        with channel_error(404):
            attempt(ch.connection.channel())
    assert ready(ch, queue) == 0


def test_a_channel_error_names_the_method_and_resource_and_frees_the_channel_number(amqp_wire):
    client, missing = amqp_wire().open(), unique("missing-")
    close = client.call(spec.Queue.Declare(queue=missing, passive=True), spec.Channel.Close)
    assert (close.reply_code, close.class_id, close.method_id) == (404, 50, 10)
    assert close.reply_text == f"NOT_FOUND - no queue '{missing}' in vhost '/'"
    client.send(spec.Basic.Qos())  # Must be ignored: the channel is closing.
    client.send(spec.Channel.CloseOk())
    client.call(spec.Channel.Open(), spec.Channel.OpenOk)


def test_deleting_or_unbinding_what_does_not_exist_succeeds(amqp, ch):
    assert ch.queue_delete(unique("missing-")).method.message_count == 0
    ch.exchange_delete(unique("missing-"))
    ch.queue_unbind(amqp.queue(), "amq.topic", "never.bound")
    assert ch.is_open


def test_405_for_another_connections_exclusive_queue_which_still_accepts_messages(amqp, ch):
    queue, other = ch.queue_declare("", exclusive=True).method.queue, amqp.connect()
    assert queue.startswith("amq.gen-")
    for attempt in (
        lambda channel: channel.queue_declare(queue, passive=True),
        lambda channel: channel.queue_bind(queue, "amq.topic", "key"),
        lambda channel: channel.queue_purge(queue),
        lambda channel: channel.queue_delete(queue),
        lambda channel: channel.basic_get(queue),
        lambda channel: Consumer(channel, queue),
    ):
        with channel_error(405):
            attempt(other.channel())
    enqueue(other.channel(), queue, b"reply")
    assert get(ch.connection.channel(), queue).body == b"reply"


def test_406_for_acknowledging_twice(amqp, ch):
    queue = amqp.queue()
    enqueue(ch, queue, b"once")
    tag = get(ch, queue, auto_ack=False).tag
    with channel_error(406):
        ch.basic_ack(tag)
        ch.basic_ack(tag)
        round_trip(ch)


def test_406_for_conditional_deletes_whose_condition_fails(amqp, ch):
    exchange = amqp.exchange("fanout")
    filled, consumed = amqp.queue(bind=(exchange, "")), amqp.queue()
    enqueue(ch, filled, b"1", b"2")
    Consumer(ch, consumed)
    for attempt in (
        lambda channel: channel.queue_delete(filled, if_empty=True),
        lambda channel: channel.queue_delete(consumed, if_unused=True),
        lambda channel: channel.exchange_delete(exchange, if_unused=True),
    ):
        with channel_error(406):
            attempt(ch.connection.channel())
    assert ch.queue_delete(filled).method.message_count == 2


def test_406_for_invalid_queue_arguments(amqp, ch):
    for arguments in (
        {"x-message-ttl": -1},
        {"x-message-ttl": "1000"},
        {"x-expires": 0},
        {"x-max-length": -1},
        {"x-overflow": "explode"},
        {"x-dead-letter-routing-key": "no exchange given"},
        {"x-queue-type": "imaginary"},
    ):
        with channel_error(406):
            ch.connection.channel().queue_declare(amqp.queue_name(), durable=True, arguments=arguments)


def test_406_for_a_bad_expiration_or_someone_elses_user_id(amqp):
    queue = amqp.queue()
    for props in ({"expiration": "soon"}, {"expiration": "-1"}, {"user_id": unique("other-")}):
        with channel_error(406):
            enqueue(amqp.channel(), queue, b"", **props)
    assert ready(amqp.channel(), queue) == 0


def test_406_for_an_unknown_exchange_type(amqp, ch):
    with channel_error(406):
        ch.exchange_declare(amqp.exchange_name(), "x-imaginary")


def test_406_not_311_for_a_message_above_the_size_limit(amqp, ch):
    queue, limit = amqp.queue(), int(os.environ.get("MAX_MESSAGE_SIZE", 16 * 2**20))
    enqueue(ch, queue, bytes(limit))
    with channel_error(406):
        enqueue(ch, queue, bytes(limit + 1))
    assert ready(amqp.channel(), queue) == 1


PROTOCOL_MISTAKES = {
    "501 frame larger than frame-max": lambda client: client.publish("", "", bytes(20000)),
    "503 method only a server may send": lambda client: client.send(spec.Queue.DeclareOk("q", 0, 0)),
    "504 second connection.open": lambda client: client.send(spec.Connection.Open("/"), 0),
    "504 channel never opened": lambda client: client.send(spec.Basic.Qos(), 2),
    "504 channel opened twice": lambda client: client.send(spec.Channel.Open()),
    "505 body without a publish": lambda client: client.send_frame(wire.BODY, b"stray"),
    "505 method instead of content": lambda client: (
        client.send(spec.Basic.Publish()),
        client.send(spec.Basic.Qos()),
    ),
    "540 immediate flag": lambda client: client.publish("", "", b"now", immediate=True),
}


@pytest.mark.parametrize("mistake", PROTOCOL_MISTAKES)
def test_protocol_mistakes_close_the_connection(amqp_wire, mistake):
    client = amqp_wire().open(frame_max=8192)
    PROTOCOL_MISTAKES[mistake](client)
    assert client.expect(spec.Connection.Close).reply_code == int(mistake[:3])


def test_530_for_more_channels_than_negotiated(amqp_wire):
    client = amqp_wire().open(channel_max=2)
    client.call(spec.Channel.Open(), spec.Channel.OpenOk, 2)
    assert client.call(spec.Channel.Open(), spec.Connection.Close, 3).reply_code == 530


def test_530_for_reusing_a_consumer_tag(amqp, amqp_wire):
    client, consume = amqp_wire().open(), spec.Basic.Consume(queue=amqp.queue(), consumer_tag="worker")
    client.call(consume, spec.Basic.ConsumeOk)
    assert client.call(consume, spec.Connection.Close).reply_code == 530

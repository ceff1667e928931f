"""AMQP publishers: confirms, transactions, and content that arrives as it was sent."""

import struct

import pika
from pika import spec

from support import ADMIN_USER, wire
from support.amqp import (
    await_ready,
    bodies,
    channel_error,
    drain,
    enqueue,
    get,
    ready,
)

# Confirms and transactions


def test_312_return_comes_before_the_confirm_and_confirms_count_from_select(amqp_wire, root):
    client = amqp_wire().open()
    client.publish("amq.topic", root, b"before confirm mode")
    client.call(spec.Confirm.Select(), spec.Confirm.SelectOk)
    client.publish("amq.topic", root, b"lost", mandatory=True)
    returned = client.expect(spec.Basic.Return)
    assert (returned.reply_code, returned.reply_text) == (312, "NO_ROUTE")
    assert (returned.exchange, returned.routing_key, client.content()[1]) == ("amq.topic", root, [b"lost"])
    assert client.expect(spec.Basic.Ack).delivery_tag == 1
    client.publish("amq.topic", root, b"dropped silently")
    assert client.expect(spec.Basic.Ack).delivery_tag == 2


def test_publishes_and_acks_take_effect_only_on_commit(amqp, ch):
    queue, tx = amqp.queue(), amqp.channel(confirm=False)
    tx.tx_select()
    enqueue(tx, queue, b"rolled back")
    tx.tx_rollback()
    enqueue(tx, queue, b"1", b"2")
    assert ready(tx, queue) == 0
    tx.tx_commit()
    tx.basic_ack(get(tx, queue, auto_ack=False).tag)
    tx.tx_commit()
    tx.basic_ack(get(tx, queue, auto_ack=False).tag)
    tx.tx_rollback()
    assert ready(tx, queue) == 0
    tx.close()
    await_ready(ch, queue, 1)
    assert bodies(drain(ch, queue)) == [b"2"]


def test_406_for_commit_without_select_and_for_mixing_transactions_with_confirms(amqp):
    with channel_error(406):
        amqp.channel(confirm=False).tx_commit()
    with channel_error(406):
        amqp.channel(confirm=True).tx_select()


# Content


def test_bodies_are_reframed_for_the_consumers_frame_max_and_empty_ones_have_no_frame(amqp, amqp_wire, ch):
    queue, client = amqp.queue(), amqp_wire().open(frame_max=8192)
    sizes = [0, 1, 8184, 8185, 300_000, 0]
    sent = [(bytes(range(251)) * 1200)[:size] for size in sizes]
    enqueue(ch, queue, *sent)
    for body in sent:
        client.call(spec.Basic.Get(queue=queue, no_ack=True), spec.Basic.GetOk)
        _, chunks = client.content()
        assert b"".join(chunks) == body
        assert all(len(chunk) + 8 <= 8192 for chunk in chunks)
    client.call(spec.Basic.Get(queue=queue), spec.Basic.GetEmpty)


def test_every_basic_property_survives_and_none_is_invented(amqp, ch):
    queue = amqp.queue()
    full = {
        "content_type": "application/vnd.masstransit+json",
        "content_encoding": "utf-8",
        "headers": {"task": "jobs.add", "retries": 0, "eta": None, "timelimit": [None, None]},
        "delivery_mode": 2,
        "priority": 4,
        "correlation_id": "c-1",
        "reply_to": "replies",
        "expiration": "60000",
        "message_id": "m-1",
        "timestamp": 1767225600,
        "type": "OrderCreated",
        "user_id": ADMIN_USER,
        "app_id": "erp",
        "cluster_id": "north",
    }
    for props in (full, {}):
        enqueue(ch, queue, b"{}", **props)
        assert vars(get(ch, queue).props) == vars(pika.BasicProperties(**props))


def test_every_field_table_type_keeps_its_exact_encoding(amqp, amqp_wire):
    fields = {
        b"array": b"A" + wire.sized(b"t\x01" + b"S" + wire.sized(b"two") + b"V"),
        b"boolean": b"t\x01",
        b"bytes": b"x" + wire.sized(b"\x00\xff\xce"),
        b"decimal": b"D" + struct.pack(">BI", 2, 1999),
        b"double": b"d" + struct.pack(">d", -2.5e100),
        b"float": b"f" + struct.pack(">f", 1.5),
        b"int16": b"s" + struct.pack(">h", -300),
        b"int32": b"I" + struct.pack(">i", -70000),
        b"int64": b"l" + struct.pack(">q", -(2**40)),
        b"int8": b"b" + struct.pack(">b", -3),
        b"string": b"S" + wire.sized("größe".encode() + b"\xff"),
        b"table": b"F" + wire.encode_table({b"empty": b"F" + wire.sized(b"")}),
        b"timestamp": b"T" + struct.pack(">Q", 1767225600),
        b"uint16": b"u" + struct.pack(">H", 65535),
        b"uint32": b"i" + struct.pack(">I", 2**32 - 1),
        b"uint8": b"B\xff",
        b"void": b"V",
    }
    properties = struct.pack(">H", spec.BasicProperties.FLAG_HEADERS) + wire.encode_table(fields)
    client, queue = amqp_wire().open(), amqp.queue()
    client.call(spec.Basic.Consume(queue=queue, no_ack=True), spec.Basic.ConsumeOk)
    client.publish("", queue, b"typed", properties)
    client.expect(spec.Basic.Deliver)
    assert client.content() == (properties, [b"typed"])

"""AMQP consumers: prefetch, acknowledgements, requeueing and priorities."""

from support import pump_until
from support.amqp import (
    Consumer,
    await_ready,
    bodies,
    drain,
    enqueue,
    get,
    ready,
)


def test_prefetch_applies_to_each_consumer_and_not_to_auto_ack(amqp, ch):
    queues = [amqp.queue() for _ in range(3)]
    for queue in queues:
        enqueue(ch, queue, *[b"job"] * 5)
    ch.basic_qos(prefetch_count=2)
    Consumer(ch, queues[0]).take(2)
    Consumer(ch, queues[1]).take(2)
    Consumer(ch, queues[2], auto_ack=True).take(5)
    assert [ready(ch, queue) for queue in queues] == [3, 3, 0]


def test_ack_multiple_settles_everything_up_to_its_tag(amqp, ch):
    queue, worker = amqp.queue(), ch.connection.channel()
    enqueue(ch, queue, b"1", b"2", b"3", b"4", b"5")
    assert [delivery.tag for delivery in Consumer(worker, queue).take(5)] == [1, 2, 3, 4, 5]
    worker.basic_ack(2)
    worker.basic_ack(3, multiple=True)
    worker.close()
    await_ready(ch, queue, 2)
    assert bodies(drain(ch, queue)) == [b"4", b"5"]


def test_requeued_messages_regain_their_place_and_are_marked_redelivered(amqp, ch):
    queue = amqp.queue()
    enqueue(ch, queue, b"1", b"2", b"3", b"4")
    fetched = [get(ch, queue, auto_ack=False) for _ in range(3)]
    assert [delivery.method.message_count for delivery in fetched] == [3, 2, 1]
    ch.basic_reject(fetched[2].tag, requeue=True)
    ch.basic_nack(fetched[1].tag, multiple=True, requeue=True)
    await_ready(ch, queue, 4)
    received = [(delivery.body, delivery.method.redelivered) for delivery in drain(ch, queue)]
    assert received == [(b"1", True), (b"2", True), (b"3", True), (b"4", False)]


def test_recover_redelivers_under_new_tags_and_purge_spares_unacknowledged_messages(amqp, ch):
    queue = amqp.queue()
    enqueue(ch, queue, b"held", b"purged")
    consumer = Consumer(ch, queue, prefetch=1)
    consumer.next()
    assert ch.queue_purge(queue).method.message_count == 1
    ch.basic_recover(requeue=True)
    again = consumer.next()
    assert (again.body, again.tag, again.method.redelivered) == (b"held", 2, True)


def test_deleting_a_queue_cancels_its_consumers(amqp, ch):
    queue, cancelled = amqp.queue(), []
    ch.add_on_cancel_callback(lambda frame: cancelled.append(frame.method.consumer_tag))
    consumer = Consumer(ch, queue)
    amqp.channel().queue_delete(queue)
    pump_until(consumer.pump, lambda: cancelled, "basic.cancel")
    assert cancelled == [consumer.tag] and ch.is_open


def test_a_single_active_consumer_gets_everything_until_it_leaves(amqp, ch):
    queue = amqp.queue({"x-single-active-consumer": True})
    active, standby = Consumer(amqp.channel(), queue), Consumer(amqp.channel(), queue)
    enqueue(ch, queue, b"1", b"2", b"3")
    active.channel.basic_ack(active.take(3)[0].tag)
    active.channel.close()
    assert bodies(standby.take(2)) == [b"2", b"3"]


def test_a_low_priority_consumer_gets_only_the_overflow(amqp, ch):
    queue = amqp.queue()
    low = Consumer(amqp.channel(), queue, arguments={"x-priority": -1})
    high = Consumer(amqp.channel(), queue, prefetch=2, arguments={"x-priority": 5})
    enqueue(ch, queue, b"1", b"2", b"3", b"4")
    assert (bodies(high.take(2)), bodies(low.take(2))) == ([b"1", b"2"], [b"3", b"4"])

"""Routes from Kafka, against librdkafka's mock cluster."""

import pytest
from confluent_kafka import KafkaError

from rig.kafka import JOIN_GROUP, OFFSET_COMMIT
from rig.kafka_link import BY_PATTERN, COPY, GROUP, INBOUND, await_committed, config, consumer
from support import eventually, pump_until
from support.amqp import Consumer, await_ready, bodies


def test_a_record_becomes_a_persistent_message(kafka, on_kafka):
    kafka.create("events")
    inbox = consumer(on_kafka(INBOUND))
    kafka.produce("events", b"\x00\xff", key=b"press-1", headers=[("unit", b"bar")])
    message = inbox.next()
    assert (message.body, message.props.delivery_mode) == (b"\x00\xff", 2)
    assert message.headers == {"unit": "bar", "x-kafka-key": "press-1"}
    await_committed(kafka, "events", [1])


def test_nothing_is_taken_before_the_queue_exists(kafka, on_kafka):
    kafka.create("events")
    kafka.create("other")
    router = on_kafka(INBOUND + INBOUND.replace("events", "other").replace("route.in", "route.other"))
    kafka.produce("events", b"1", b"2")
    kafka.produce("other", b"marker")
    assert consumer(router, "other").next().body == b"marker"
    await_committed(kafka, "other", [1])
    assert kafka.committed(GROUP, "events") == [None]
    assert router.route("in")["received"] == 0
    assert bodies(consumer(router).take(2)) == [b"1", b"2"]


def test_a_topic_waits_for_all_of_its_routes(kafka, on_kafka):
    kafka.create("events")
    router = on_kafka(INBOUND + COPY)
    first = consumer(router)
    kafka.produce("events", b"1")
    router.await_reason("in", "route `copy`")
    assert consumer(router, "copies").next().body == first.next().body == b"1"


def test_records_wait_while_the_queue_is_gone(kafka, on_kafka):
    kafka.create("events")
    router = on_kafka(INBOUND)
    inbox = consumer(router)
    kafka.produce("events", b"before")
    inbox.next()
    router.channel().queue_delete("events")
    router.await_route("in", "waiting")
    kafka.produce("events", b"1", b"2")
    assert bodies(consumer(router).take(2)) == [b"1", b"2"]


def test_a_full_queue_loses_nothing(kafka, on_kafka):
    kafka.create("events")
    router = on_kafka(INBOUND)
    router.amqp.queue({"x-max-length": 50, "x-overflow": "reject-publish"}, name="events")
    sent = [b"%d" % number for number in range(300)]
    kafka.produce("events", *sent[:100])
    router.await_route("in", "waiting")
    await_ready(router.channel(), "events", 50)
    kafka.produce("events", *sent[100:])
    inbox = Consumer(router.channel(), "events", auto_ack=True)
    pump_until(inbox.pump, lambda: sent[-1] in bodies(inbox.inbox), "the last record")
    assert list(dict.fromkeys(bodies(inbox.inbox))) == sent


def test_a_router_without_room_still_shares_its_partitions(kafka, routers, on_kafka):
    kafka.create("events", 8)
    full = routers(config(kafka, INBOUND, "from_beginning = true"), flags=["--disk-limit", "16MiB"])
    full.amqp.queue(name="events")
    sent = {(partition, number) for partition in range(8) for number in range(40)}
    for partition in range(8):
        jobs = [(b"%d %d" % (partition, number)).ljust(100_000) for number in range(40)]
        kafka.produce("events", *jobs, partition=partition)
    full.await_log("its limit")

    inboxes = [consumer(on_kafka(INBOUND, "from_beginning = true"))]
    pump_until(inboxes[0].pump, lambda: inboxes[0].inbox, "the second router to get a share")
    inboxes.append(consumer(full))

    def received():
        return {tuple(map(int, message.body[:8].split())) for inbox in inboxes for message in inbox.inbox}

    pump_until(lambda: [inbox.pump() for inbox in inboxes], lambda: received() == sent, "every record")


@pytest.mark.parametrize("is_replaced_at_once", [False, True])
def test_a_removed_route_commits_nothing_that_it_held(kafka, on_kafka, is_replaced_at_once):
    kafka.create("events")
    router = on_kafka(INBOUND)
    router.refuse_all("amq.route.in.outbox")
    inbox = consumer(router)
    kafka.produce("events", b"held")
    router.await_reason("in", "no room")
    if not is_replaced_at_once:
        assert router.reload(config(kafka, ""))
        eventually(lambda: router.link("k")["received"] == 1, "the batch to be given up")
    assert router.reload(config(kafka, INBOUND.replace("route.in", "route.heir")))
    kafka.produce("events", b"next")
    assert bodies(inbox.take(2)) == [b"held", b"next"]


def test_a_reload_adds_a_route_and_repeats_nothing(kafka, on_kafka):
    kafka.create("events")
    router = on_kafka(INBOUND)
    inbox, copies = consumer(router), consumer(router, "copies")
    kafka.produce("events", b"1")
    inbox.next()
    assert router.reload(config(kafka, INBOUND + COPY))
    kafka.produce("events", b"2")
    assert inbox.next().body == copies.next().body == b"2"


@pytest.mark.parametrize(
    ("from_beginning", "committed", "first"),
    [("false", None, b"new"), ("true", None, b"0"), ("false", 1, b"1"), ("true", 2, b"2")],
)
def test_where_it_starts(kafka, on_kafka, from_beginning, committed, first):
    kafka.create("events")
    kafka.produce("events", b"0", b"1", b"2")
    if committed:
        kafka.commit(GROUP, "events", committed)
    inbox = consumer(on_kafka(INBOUND, f"from_beginning = {from_beginning}"))
    kafka.produce("events", b"new")
    assert inbox.next().body == first


def test_a_restart_before_the_first_record_skips_nothing(kafka, on_kafka):
    kafka.create("events")
    kafka.produce("events", b"old")
    router = on_kafka(BY_PATTERN)
    router.amqp.queue(name="events")
    await_committed(kafka, "events", [1])
    router.kill()
    kafka.produce("events", b"meanwhile")
    kafka.produce("events-2", b"in a new topic")
    router.start()
    assert sorted(bodies(consumer(router).take(2))) == [b"in a new topic", b"meanwhile"]


def test_a_clean_restart_repeats_nothing(kafka, on_kafka):
    kafka.create("events")
    router = on_kafka(INBOUND)
    inbox = consumer(router)
    kafka.produce("events", b"1")
    inbox.next()
    eventually(lambda: router.link("k")["received"] == 1, "the record to be counted")
    router.stop()
    assert kafka.committed(GROUP, "events") == [1]


def test_a_missing_topic_is_awaited_and_read_whole(kafka, on_kafka):
    router = on_kafka(INBOUND)
    inbox = consumer(router)
    router.await_reason("in", "topic `events` does not exist")
    kafka.produce("events", b"first")
    assert inbox.next().body == b"first"
    router.await_route("in", "running")


def test_a_pattern_is_rusts_and_spares_internal_and_rejected_records(kafka, on_kafka):
    spared = ["__line-1", "line-x", "line-1.rejects"]
    for topic in [*spared, "a-line-1"]:
        kafka.create(topic)
        kafka.produce(topic, topic.encode())
    route = INBOUND.replace('topic = "events"', r"pattern = '(?<kind>line)-\d+'")
    router = on_kafka(
        route + 'otherwise = { link = "k", topic = "${topic}.rejects" }', "from_beginning = true"
    )
    assert consumer(router).next().body == b"a-line-1"
    await_committed(kafka, "a-line-1", [1])
    assert [kafka.committed(GROUP, topic) for topic in spared] == [[None]] * 3
    assert router.route("in")["received"] == 1


def test_a_header_name_that_is_not_utf_8_does_no_harm(kafka, on_kafka):
    kafka.create("events")
    inbox = consumer(on_kafka(INBOUND))
    kafka.produce_header_name("events", b"bad\xff")
    assert inbox.next().headers == {"bad\ufffd": ""}


def test_a_forbidden_group_shows_on_the_route(kafka, on_kafka):
    kafka.create("events")
    kafka.fail_next(JOIN_GROUP, *[KafkaError.GROUP_AUTHORIZATION_FAILED] * 3)
    router = on_kafka(INBOUND)
    inbox = consumer(router)
    router.await_log("Group authorization failed")
    kafka.produce("events", b"1")
    assert inbox.next().body == b"1"
    router.await_route("in", "running")


def test_commits_that_fail_show_on_the_route(kafka, on_kafka):
    kafka.create("events")
    router = on_kafka(INBOUND, "from_beginning = true")
    inbox = consumer(router)
    kafka.fail_next(OFFSET_COMMIT, *[KafkaError.GROUP_AUTHORIZATION_FAILED] * 5)
    kafka.produce("events", b"1")
    assert inbox.next().body == b"1"
    router.await_log("cannot commit its offsets")
    await_committed(kafka, "events", [1])
    router.await_route("in", "running")

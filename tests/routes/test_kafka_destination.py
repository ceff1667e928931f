"""Routes to Kafka, and those that go there and back."""

import pytest
from confluent_kafka import KafkaError

from rig.kafka import PRODUCE
from rig.kafka_link import INBOUND, OUTBOUND, config, consumer, values
from rig.load import Load
from support import eventually
from support.amqp import bodies, publish


def test_keys_are_partitioned_as_in_java(kafka, on_kafka):
    # The hashes that Apache Kafka's own UtilsTest expects of murmur2.
    hashes = {
        "21": -973932308,
        "foobar": -790332482,
        "a-little-bit-long-string": -985981536,
        "a-little-bit-longer-string": -1486304829,
        "lkjh234lh9fiuh90y23oiuhsafujhadof229phr9h19h89h8": -58897971,
        "abc": 479470107,
    }
    kafka.create("events", 13)
    client = on_kafka(OUTBOUND).mqtt()
    for key in hashes:
        client.publish(f"out/{key}", b"")
    partitions = {
        record.key().decode(): record.partition() for record in kafka.read("events", len(hashes), 13)
    }
    assert partitions == {key: (value & 0x7FFFFFFF) % 13 for key, value in hashes.items()}


def test_headers_become_text(kafka, on_kafka):
    kafka.create("events")
    router = on_kafka(OUTBOUND)
    headers = {
        "text": "é",
        "n": -7,
        "flag": True,
        "none": None,
        "raw": b"\xff",
        "nested": {"a": [1, "b"]},
    }
    publish(router.channel(), "amq.topic", "out.amqp", b"", headers=headers)
    kafka.read("events", 1)
    router.mqtt(version="5").publish("out/mqtt", b"x", UserProperty=[("unit", "bar")])
    from_amqp, from_mqtt = kafka.read("events", 2)
    assert from_amqp.value() == b""
    assert dict(from_amqp.headers()) == {
        "text": "é".encode(),
        "n": b"-7",
        "flag": b"true",
        "none": None,
        "raw": b"\xff",
        "nested": b'{"a":[1,"b"]}',
    }
    assert from_mqtt.headers() == [("unit", b"bar")]


def test_the_broker_decides_which_record_is_too_large(kafka, on_kafka):
    kafka.create("events")
    router = on_kafka(OUTBOUND)
    client, large = router.mqtt(), bytes(2 << 20)
    kafka.fail_next(PRODUCE, KafkaError.MSG_SIZE_TOO_LARGE)
    for payload in (b"refused" + large, large, b"2"):
        client.publish("out/a", payload)
    assert values(kafka.read("events", 2)) == [large, b"2"]
    eventually(lambda: router.route("out")["parked"] == 1, "the record to be parked")


def test_a_refused_batch_is_tried_record_by_record(kafka, routers):
    kafka.create("events")
    kafka.proxy.cut()
    router = routers(config(kafka, OUTBOUND + 'otherwise = { topic = "rejects" }'))
    rejects = router.subscriber("rejects")
    for payload in (b"bad", b"1", b"2"):
        rejects.publish("out/a", payload)
    # The whole batch, and then its first record alone.
    kafka.fail_next(PRODUCE, KafkaError.INVALID_RECORD, KafkaError.INVALID_RECORD)
    kafka.proxy.resume()
    assert values(kafka.read("events", 2)) == [b"1", b"2"]
    assert rejects.next().payload == b"bad"


def test_a_forbidden_topic_refuses_for_good(kafka, on_kafka):
    kafka.set_topic_error("events", KafkaError.TOPIC_AUTHORIZATION_FAILED)
    router = on_kafka(OUTBOUND)
    router.mqtt().publish("out/a", b"1")
    eventually(lambda: router.route("out")["parked"] == 1, "the record to be parked")
    assert "authorization" in router.route("out")["last_error"]["text"]


def test_a_missing_topic_is_awaited(kafka, on_kafka):
    kafka.create("events")
    kafka.set_topic_error("events", KafkaError.UNKNOWN_TOPIC_OR_PART)
    router = on_kafka(OUTBOUND)
    client = router.mqtt()
    client.publish("out/a", b"1")
    router.await_reason("out", "topic `events`")
    client.publish("out/a", b"2")
    kafka.set_topic_error("events", 0)
    assert values(kafka.read("events", 2)) == [b"1", b"2"]


def test_a_producer_that_has_failed_is_replaced(kafka, on_kafka):
    kafka.create("events")
    client = on_kafka(OUTBOUND).mqtt()
    kafka.fail_next(PRODUCE, KafkaError.CLUSTER_AUTHORIZATION_FAILED)
    client.publish("out/a", b"1")
    client.publish("out/a", b"2")
    assert values(kafka.read("events", 2)) == [b"1", b"2"]


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_each_codec_both_ways(kafka, on_kafka, codec):
    kafka.create("events")
    router = on_kafka(INBOUND + OUTBOUND, f'compression = "{codec}"')
    inbox = consumer(router)
    ours, theirs = b"ours " * 20_000, b"theirs " * 20_000
    router.mqtt().publish("out/a", ours)
    assert values(kafka.read("events", 1)) == [ours]
    assert kafka.codec_of_first_batch("events") == codec
    kafka.produce("events", theirs, codec=codec)
    assert bodies(inbox.take(2)) == [ours, theirs]


@pytest.mark.parametrize("fault", ["cut", "lost answers", "broker down", "kill"])
def test_a_fault_under_load_loses_nothing(kafka, on_kafka, fault):
    kafka.create("events", 3)
    router = on_kafka(INBOUND + OUTBOUND)
    router.amqp.queue(name="events")
    with Load.mqtt(router, "out/a") as load:
        eventually(lambda: router.depth("events") > 20, "messages to come round")
        if fault == "kill":
            router.kill()
            router.start()
        else:
            if fault == "lost answers":
                kafka.proxy.stall(requests=False)
                load.advance(50)
            kafka.set_down() if fault == "broker down" else kafka.proxy.cut()
            router.await_link("k", "down")
            load.advance(50)
            kafka.set_up() if fault == "broker down" else kafka.proxy.resume()
        router.await_link("k", "up")
        load.advance(50)
    load.assert_delivered(consumer(router))

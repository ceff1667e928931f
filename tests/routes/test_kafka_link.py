"""Kafka links, against librdkafka's mock cluster."""

import contextlib
import functools
import json
import ssl
import subprocess
import tempfile

import pytest
from confluent_kafka import KafkaError

from rig.kafka import JOIN_GROUP, PRODUCE, Kafka
from rig.kafka_gate import PASSWORD, USER, Gate
from rig.load import Load
from rig.router import BINARY, example
from support import HOST, eventually, pump_until
from support.amqp import Consumer, await_ready, bodies, drain, publish
from support.mqtt import payloads

EXAMPLE_SERVERS = "kafka1:9092,kafka2:9092"
GROUP = "corelane"

INBOUND = """
[route.in]
from = { link = "k", topic = "events" }
to = { queue = "events" }
"""
BY_PATTERN = INBOUND.replace('topic = "events"', 'pattern = "^events"')
COPY = BY_PATTERN.replace("route.in", "route.copy").replace('"events"', '"copies"')
OUTBOUND = """
[route.out]
from = { topic = "out/#rest" }
to = { link = "k", topic = "events", key = "$rest" }
"""


@functools.cache
def has_kafka():
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as config:
        config.write(f'[link.k]\nurl = "kafka://{HOST}:9092"\n')
        config.flush()
        check = subprocess.run([BINARY, "check", "--config", config.name], capture_output=True, text=True)
    assert check.returncode == 0 or "--features kafka" in check.stderr, check.stderr
    return check.returncode == 0


@pytest.fixture
def kafka():
    if not has_kafka():
        pytest.skip("the router is built without `--features kafka`")
    with contextlib.closing(Kafka()) as cluster:
        yield cluster


def config(kafka, routes, *settings):
    return "\n".join(
        ["[link.k]", f'url = "kafka://{kafka.address}"', 'metadata_refresh = "1s"', *settings, routes]
    )


@pytest.fixture
def linked(kafka, routers):
    """Starts a router with these routes on link `k`, and waits until the link is up."""

    def start(routes, *settings):
        router = routers(config(kafka, routes, *settings))
        router.await_link("k", "up")
        return router

    return start


def consumer(router, queue="events"):
    return Consumer(router.channel(), router.amqp.queue(name=queue), auto_ack=True)


def await_committed(kafka, topic, offsets, group=GROUP):
    eventually(
        lambda: kafka.committed(group, topic, len(offsets)) == offsets, f"offsets {offsets} in {topic}"
    )


def await_waiting_for(router, route, text):
    eventually(
        lambda: text in (router.route(route)["waiting_for"] or ""), f"route {route} to wait for {text!r}"
    )


def values(records):
    return [record.value() for record in records]


class TestSource:
    def test_a_record_becomes_a_persistent_message(self, kafka, linked):
        kafka.create("events")
        inbox = consumer(linked(INBOUND))
        kafka.produce("events", b"\x00\xff", key=b"press-1", headers=[("unit", b"bar")])
        message = inbox.next()
        assert (message.body, message.props.delivery_mode) == (b"\x00\xff", 2)
        assert message.headers == {"unit": "bar", "x-kafka-key": "press-1"}
        await_committed(kafka, "events", [1])

    def test_nothing_is_taken_before_the_queue_exists(self, kafka, linked):
        kafka.create("events")
        kafka.create("other")
        router = linked(INBOUND + INBOUND.replace("events", "other").replace("route.in", "route.other"))
        kafka.produce("events", b"1", b"2")
        kafka.produce("other", b"marker")
        assert consumer(router, "other").next().body == b"marker"
        await_committed(kafka, "other", [1])
        assert kafka.committed(GROUP, "events") == [None]
        assert router.route("in")["received"] == 0
        assert bodies(consumer(router).take(2)) == [b"1", b"2"]

    def test_a_topic_waits_for_all_of_its_routes(self, kafka, linked):
        kafka.create("events")
        router = linked(INBOUND + COPY)
        first = consumer(router)
        kafka.produce("events", b"1")
        await_waiting_for(router, "in", "route `copy`")
        assert consumer(router, "copies").next().body == first.next().body == b"1"

    def test_records_wait_while_the_queue_is_gone(self, kafka, linked):
        kafka.create("events")
        router = linked(INBOUND)
        inbox = consumer(router)
        kafka.produce("events", b"before")
        inbox.next()
        router.channel().queue_delete("events")
        router.await_route("in", "waiting")
        kafka.produce("events", b"1", b"2")
        assert bodies(consumer(router).take(2)) == [b"1", b"2"]

    def test_a_full_queue_loses_nothing(self, kafka, linked):
        kafka.create("events")
        router = linked(INBOUND)
        router.amqp.queue({"x-max-length": 50, "x-overflow": "reject-publish"}, name="events")
        sent = [b"%d" % number for number in range(300)]
        kafka.produce("events", *sent[:100])
        router.await_route("in", "waiting")
        await_ready(router.channel(), "events", 50)
        kafka.produce("events", *sent[100:])
        inbox = Consumer(router.channel(), "events", auto_ack=True)
        pump_until(inbox.pump, lambda: sent[-1] in bodies(inbox.inbox), "the last record")
        assert list(dict.fromkeys(bodies(inbox.inbox))) == sent

    def test_a_router_without_room_still_shares_its_partitions(self, kafka, routers, linked):
        kafka.create("events", 8)
        full = routers(config(kafka, INBOUND, "from_beginning = true"), flags=["--disk-limit", "16MiB"])
        full.amqp.queue(name="events")
        sent = {(partition, number) for partition in range(8) for number in range(40)}
        for partition in range(8):
            jobs = [(b"%d %d" % (partition, number)).ljust(100_000) for number in range(40)]
            kafka.produce("events", *jobs, partition=partition)
        full.await_log("its limit")

        inboxes = [consumer(linked(INBOUND, "from_beginning = true"))]
        pump_until(inboxes[0].pump, lambda: inboxes[0].inbox, "the second router to get a share")
        inboxes.append(consumer(full))

        def received():
            return {tuple(map(int, message.body[:8].split())) for inbox in inboxes for message in inbox.inbox}

        pump_until(lambda: [inbox.pump() for inbox in inboxes], lambda: received() == sent, "every record")

    @pytest.mark.parametrize("is_replaced_at_once", [False, True])
    def test_a_removed_route_commits_nothing_that_it_held(self, kafka, linked, is_replaced_at_once):
        kafka.create("events")
        router = linked(INBOUND.replace('queue = "events"', 'topic = "out"'))
        router.amqp.queue({"x-max-length": 0, "x-overflow": "reject-publish"}, bind=("amq.topic", "out"))
        inbox = consumer(router)
        kafka.produce("events", b"held")
        await_waiting_for(router, "in", "no room")
        if not is_replaced_at_once:
            assert router.reload(config(kafka, ""))
            eventually(lambda: router.link("k")["received"] == 1, "the batch to be given up")
        assert router.reload(config(kafka, INBOUND.replace("route.in", "route.heir")))
        kafka.produce("events", b"next")
        assert bodies(inbox.take(2)) == [b"held", b"next"]

    def test_a_reload_adds_a_route_and_repeats_nothing(self, kafka, linked):
        kafka.create("events")
        router = linked(INBOUND)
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
    def test_where_it_starts(self, kafka, linked, from_beginning, committed, first):
        kafka.create("events")
        kafka.produce("events", b"0", b"1", b"2")
        if committed:
            kafka.commit(GROUP, "events", committed)
        inbox = consumer(linked(INBOUND, f"from_beginning = {from_beginning}"))
        kafka.produce("events", b"new")
        assert inbox.next().body == first

    def test_a_restart_before_the_first_record_skips_nothing(self, kafka, linked):
        kafka.create("events")
        kafka.produce("events", b"old")
        router = linked(BY_PATTERN)
        router.amqp.queue(name="events")
        await_committed(kafka, "events", [1])
        router.kill()
        kafka.produce("events", b"meanwhile")
        kafka.produce("events-2", b"in a new topic")
        router.start()
        assert sorted(bodies(consumer(router).take(2))) == [b"in a new topic", b"meanwhile"]

    def test_a_clean_restart_repeats_nothing(self, kafka, linked):
        kafka.create("events")
        router = linked(INBOUND)
        inbox = consumer(router)
        kafka.produce("events", b"1")
        inbox.next()
        eventually(lambda: router.link("k")["received"] == 1, "the record to be counted")
        router.stop()
        assert kafka.committed(GROUP, "events") == [1]

    def test_a_missing_topic_is_awaited_and_read_whole(self, kafka, linked):
        router = linked(INBOUND)
        inbox = consumer(router)
        await_waiting_for(router, "in", "topic `events` does not exist")
        kafka.produce("events", b"first")
        assert inbox.next().body == b"first"
        router.await_route("in", "running")

    def test_a_pattern_is_rusts_and_spares_internal_and_rejected_records(self, kafka, linked):
        spared = ["__line-1", "line-x", "line-1.rejects"]
        for topic in [*spared, "a-line-1"]:
            kafka.create(topic)
            kafka.produce(topic, topic.encode())
        route = INBOUND.replace('topic = "events"', r"pattern = '(?<kind>line)-\d+'")
        router = linked(
            route + 'otherwise = { link = "k", topic = "${topic}.rejects" }', "from_beginning = true"
        )
        assert consumer(router).next().body == b"a-line-1"
        await_committed(kafka, "a-line-1", [1])
        assert [kafka.committed(GROUP, topic) for topic in spared] == [[None]] * 3
        assert router.route("in")["received"] == 1

    def test_a_header_name_that_is_not_utf_8_does_no_harm(self, kafka, linked):
        kafka.create("events")
        inbox = consumer(linked(INBOUND))
        kafka.produce_header_name("events", b"bad\xff")
        assert inbox.next().headers == {"bad\ufffd": ""}

    def test_a_forbidden_group_shows_on_the_route(self, kafka, linked):
        kafka.create("events")
        kafka.fail_next(JOIN_GROUP, *[KafkaError.GROUP_AUTHORIZATION_FAILED] * 3)
        router = linked(INBOUND)
        inbox = consumer(router)
        router.await_log("Group authorization failed")
        kafka.produce("events", b"1")
        assert inbox.next().body == b"1"
        router.await_route("in", "running")


class TestDestination:
    def test_keys_are_partitioned_as_in_java(self, kafka, linked):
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
        client = linked(OUTBOUND).mqtt()
        for key in hashes:
            client.publish(f"out/{key}", b"")
        partitions = {
            record.key().decode(): record.partition() for record in kafka.read("events", len(hashes), 13)
        }
        assert partitions == {key: (value & 0x7FFFFFFF) % 13 for key, value in hashes.items()}

    def test_headers_become_text(self, kafka, linked):
        kafka.create("events")
        router = linked(OUTBOUND)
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

    def test_a_record_that_is_too_large_is_parked(self, kafka, linked):
        kafka.create("events")
        router = linked(OUTBOUND)
        client = router.mqtt()
        for payload in (b"1", bytes(2 << 20), b"2"):
            client.publish("out/a", payload)
        assert values(kafka.read("events", 2)) == [b"1", b"2"]
        eventually(lambda: router.route("out")["parked"] == 1, "the record to be parked")

    def test_a_refused_batch_is_tried_record_by_record(self, kafka, routers):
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

    def test_a_forbidden_topic_refuses_for_good(self, kafka, linked):
        kafka.set_topic_error("events", KafkaError.TOPIC_AUTHORIZATION_FAILED)
        router = linked(OUTBOUND)
        router.mqtt().publish("out/a", b"1")
        eventually(lambda: router.route("out")["parked"] == 1, "the record to be parked")
        assert "authorization" in router.route("out")["last_error"]["text"]

    def test_a_missing_topic_is_awaited(self, kafka, linked):
        kafka.create("events")
        kafka.set_topic_error("events", KafkaError.UNKNOWN_TOPIC_OR_PART)
        router = linked(OUTBOUND)
        client = router.mqtt()
        client.publish("out/a", b"1")
        await_waiting_for(router, "out", "topic `events`")
        client.publish("out/a", b"2")
        kafka.set_topic_error("events", 0)
        assert values(kafka.read("events", 2)) == [b"1", b"2"]

    def test_a_producer_that_has_failed_is_replaced(self, kafka, linked):
        kafka.create("events")
        client = linked(OUTBOUND).mqtt()
        kafka.fail_next(PRODUCE, KafkaError.CLUSTER_AUTHORIZATION_FAILED)
        client.publish("out/a", b"1")
        client.publish("out/a", b"2")
        assert values(kafka.read("events", 2)) == [b"1", b"2"]


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_each_codec_both_ways(kafka, linked, codec):
    kafka.create("events")
    router = linked(INBOUND + OUTBOUND, f'compression = "{codec}"')
    inbox = consumer(router)
    ours, theirs = b"ours " * 20_000, b"theirs " * 20_000
    router.mqtt().publish("out/a", ours)
    assert values(kafka.read("events", 1)) == [ours]
    assert kafka.codec_of_first_batch("events") == codec
    kafka.produce("events", theirs, codec=codec)
    assert bodies(inbox.take(2)) == [ours, theirs]


@pytest.mark.parametrize("fault", ["cut", "lost answers", "broker down", "kill"])
def test_a_fault_under_load_loses_nothing(kafka, linked, fault):
    kafka.create("events", 3)
    router = linked(INBOUND + OUTBOUND)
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


class TestSecurity:
    @pytest.fixture
    def gated(self, kafka, routers, certificates):
        """Starts a router that reaches the broker only through TLS, SASL or both."""
        with contextlib.ExitStack() as stack:

            def start(
                tls=None, sasl=None, password=PASSWORD, asks_for_certificate=False, certificate="server"
            ):
                context, settings = None, []
                if tls is not None:
                    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                    context.load_cert_chain(
                        certificates / f"{certificate}.pem", certificates / f"{certificate}.key"
                    )
                    context.load_verify_locations(certificates / "ca.pem")
                    context.verify_mode = ssl.CERT_REQUIRED if asks_for_certificate else ssl.CERT_NONE
                    settings.append(f"tls = {{ {tls.replace('DIR', str(certificates))} }}")
                if sasl:
                    settings += [f'sasl = "{sasl}"', f'username = "{USER}"', f'password = "{password}"']
                gate = stack.enter_context(
                    contextlib.closing(Gate(kafka.own_port, context, sasl and sasl.upper()))
                )
                kafka.create("events")
                kafka.advertise(gate.port)
                return routers(config(kafka, INBOUND + OUTBOUND, *settings))

            yield start

    CA = 'ca = "DIR/ca.pem"'
    ACCEPTED = {
        "tls": {"tls": CA},
        "mtls": {
            "tls": CA + ', cert = "DIR/client.pem", key = "DIR/client.key"',
            "asks_for_certificate": True,
        },
        "unverified": {"tls": "verify = false", "certificate": "client"},
        "plain": {"sasl": "plain"},
        "scram-sha-256": {"sasl": "scram-sha-256"},
        "scram-sha-512 over tls": {"sasl": "scram-sha-512", "tls": CA},
    }
    REFUSED = {
        "unknown issuer": ({"tls": ""}, "certificate verify failed"),
        "another host's certificate": ({"tls": CA, "certificate": "client"}, "certificate verify failed"),
        "no client certificate": ({"tls": CA, "asks_for_certificate": True}, "ssl://"),
        "wrong password": ({"sasl": "scram-sha-512", "password": "not-" + PASSWORD}, "wrong password"),
    }

    @pytest.mark.parametrize("mode", ACCEPTED)
    def test_messages_pass(self, gated, mode):
        router = gated(**self.ACCEPTED[mode])
        router.await_link("k", "up")
        inbox = consumer(router)
        router.mqtt().publish("out/a", b"1")
        assert inbox.next().body == b"1"
        assert ("verify = false" in router.log()) == (mode == "unverified")

    @pytest.mark.parametrize("mode", REFUSED)
    def test_the_link_stays_down_and_says_why(self, gated, mode):
        options, cause = self.REFUSED[mode]
        router = gated(**options)
        router.await_link("k", "down")
        link = router.link("k")
        assert link["connects"] == 0
        assert cause in link["last_error"]["text"]
        assert PASSWORD not in router.log() + json.dumps(link)


class TestExamples:
    def test_job_dispatch(self, kafka, routers):
        topic, dead_letters = "mes_iotevent_dataplatform_a", "mes_dp_iotevents_dlq"
        for name in (topic, dead_letters, "mes_iotevent_other_a"):
            kafka.create(name)
        router = routers(example("mes-job-dispatch"), {EXAMPLE_SERVERS: kafka.address, '"1m"': '"1s"'})
        router.await_link("events", "up")
        router.amqp.queue({"x-max-priority": 9}, name="events.jobs")

        named = ("IoTEventDefinitionName", b"Alarm")
        odd = [
            ("twice", b"1"),
            ("null", None),
            ("twice", b"\xff\x00"),
            ("empty", b""),
            ("x-kafka-key", b"forged"),
        ]
        rejects = [
            (b"\x00\xfe", b"\xff", odd),
            (None, None, odd),
            (b"", b"", [("IoTEventDefinitionName", b"")]),
        ]
        kafka.produce("mes_iotevent_other_a", b"unmatched", headers=[named])
        kafka.produce(topic, b"none", headers=[named])
        for key, value, headers in rejects:
            kafka.produce(topic, value, key=key, headers=headers)
        kafka.produce(topic, b"high", headers=[named, ("Priority", b"7")])
        assert [
            (record.key(), record.value(), record.headers()) for record in kafka.read(dead_letters, 3)
        ] == rejects
        await_committed(kafka, topic, [5], "job-dispatch")

        kafka.produce("mes_iotevent_factoryautomation_new", b"middle", headers=[named, ("Priority", b"3")])
        await_ready(router.channel(), "events.jobs", 3)
        jobs = [(job.body, job.props.priority or 0) for job in drain(router.channel(), "events.jobs")]
        assert jobs == [(b"high", 7), (b"middle", 3), (b"none", 0)]

    def test_shared_work(self, kafka, routers):
        kafka.create("work", 2)
        pair = [routers(example("kafka-shared-work"), {EXAMPLE_SERVERS: kafka.address}) for _ in range(2)]
        inboxes = [consumer(router, "work") for router in pair]

        def share_out(label):
            """Which jobs of one round each router gets."""
            jobs = [b"%s-%d" % (label, partition) for partition in range(2)]
            for partition, job in enumerate(jobs):
                kafka.produce("work", job, partition=partition)

            def shares():
                return [[job for job in bodies(inbox.inbox) if job in jobs] for inbox in inboxes]

            pump_until(
                lambda: [i.pump() for i in inboxes], lambda: set(sum(shares(), [])) == set(jobs), "the jobs"
            )
            return shares()

        rounds = iter(range(1_000_000))
        eventually(lambda: all(share_out(b"%d" % next(rounds))), "both routers to have a partition")
        assert sorted(share_out(b"settled")) == [[b"settled-0"], [b"settled-1"]]
        pair[0].kill()
        del inboxes[0]
        assert sorted(set(share_out(b"alone")[0])) == [b"alone-0", b"alone-1"]

    def test_shared_topics(self, kafka, routers):
        kafka.create("plant")
        trio = [
            routers(example("kafka-shared-topics"), {EXAMPLE_SERVERS: kafka.address, "router-a": name})
            for name in "abc"
        ]
        for router in trio:
            router.await_link("cluster", "up")
        clients = [router.subscriber("plant/#") for router in trio]
        # An echo of the first round would be in Kafka ahead of the second.
        for label in ("first", "second"):
            sent = [(f"plant/{name}/v1.2", label.encode()) for name in "abc"]
            for client, message in zip(clients, sent, strict=True):
                client.publish(*message)
            for client in clients:
                assert sorted((message.topic, message.payload) for message in client.take(3)) == sent
        for name in "abc":
            await_committed(kafka, "plant", [6], name)
        assert kafka.end("plant") == 6
        assert [payloads(client.drain()) for client in clients] == [[]] * 3

"""The example configurations that use Kafka."""

from rig.kafka_link import await_committed, consumer
from rig.router import example
from support import eventually, pump_until
from support.amqp import await_ready, bodies, drain
from support.mqtt import payloads

EXAMPLE_SERVERS = "kafka1:9092,kafka2:9092"


def test_job_dispatch(kafka, routers):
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


def test_shared_work(kafka, routers):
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


def test_shared_topics(kafka, routers):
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

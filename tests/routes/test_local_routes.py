"""What a route does to a message, from and to each kind of place within one router."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from support import eventually, to_json
from support.amqp import Consumer, bodies, drain, enqueue, get, publish
from support.management import EVERYTHING
from support.mqtt import payloads, topics

MAPPING = """
[route.map]
from = { topic = "in/#rest" }
to = { topic = "out/$rest" }
"""

OVERHEATING = """
[route.overheating]
from = { topic = "enterprise/+site/#" }
where = "payload.motor.temperature > 80 AND site <> 'lab'"
flatten = true
set = { site = "$site", timestamp = "${now}" }
to = { exchange = "x.cm.alarm", routing_key = "$site.overheated" }
"""

UNBATCH = """
[route.unbatch]
from = { exchange = "x.connectivity.measurements", binding_key = "received" }
split = true
to = { topic = "measurements/${payload.deviceId}" }
"""

BATCH = """
[route.batch]
from = { topic = "measurements/#" }
batch = { max = 500, within = "200ms" }
to = { exchange = "x.cm.measurement", routing_key = "created" }
"""


def motor(temperature):
    return to_json({"motor": {"temperature": temperature}})


def watch(router, exchange, key="#"):
    router.amqp.exchange("topic", name=exchange)
    return Consumer(router.channel(), router.amqp.queue(bind=(exchange, key)), auto_ack=True)


@pytest.mark.parametrize("shards", [1, 3])
def test_named_wildcards_carry_levels_over_and_the_original_still_arrives(routers, shards):
    config = """
    [route.telemetry]
    from = { topic = "enterprise/+site/+area/+line/+cell/telemetry" }
    to = { topic = "plants/$site/$area/$line/$cell" }
    """
    router = routers(config + MAPPING, shards=shards)
    listener, machine = router.subscriber("#"), router.mqtt()
    sent = ["enterprise/győr/paint/9/oven 2/telemetry", "enterprise/hamburg/telemetry", "in/a/b/c"]
    for topic in sent:
        machine.publish(topic, b"\xff raw")
    received = listener.drain()
    assert sorted(topics(received)) == sorted([*sent, "plants/győr/paint/9/oven 2", "out/a/b/c"])
    assert set(payloads(received)) == {b"\xff raw"}


def test_a_topic_source_also_takes_what_amqp_publishes(routers):
    router = routers(MAPPING)
    listener = router.subscriber("out/#")
    publish(router.channel(), "amq.topic", "in.press.force", b"812", mandatory=True)
    assert listener.next().topic == "out/press/force"


def test_a_source_with_a_dot_takes_what_amqp_publishes_and_sees_the_dot(routers):
    router = routers(
        """
        [route.map]
        from = { topic = "spBv1.0/+group/#rest" }
        to = { topic = "out/$group/$rest" }

        [route.keep]
        from = { topic = "fw/1.2/#" }
        where = "topic = 'fw/1.2/a/b'"
        to = { topic = "out/$topic" }
        """
    )
    listener, channel = router.subscriber("out/#"), router.channel()
    publish(channel, "amq.topic", "spBv1.0.hall.press.force", b"812", mandatory=True)
    publish(channel, "amq.topic", "fw.1.2.a.b", b"up", mandatory=True)
    assert [listener.next().topic for _ in range(2)] == ["out/hall/press/force", "out/fw/1.2/a/b"]


def test_mqtt_properties_pass_unchanged(routers):
    router = routers(MAPPING)
    listener = router.subscriber("out/#", version="5")
    sent = {
        "ContentType": "text/plain",
        "ResponseTopic": "replies/a.b",
        "CorrelationData": b"\0\1",
        "UserProperty": [("k", "1"), ("k", "2")],
    }
    router.mqtt(version="5").publish("in/a", b"x", **sent)
    properties = listener.next().properties
    assert {name: getattr(properties, name) for name in sent} == sent


def test_amqp_properties_pass_unchanged(routers):
    router = routers('[route.move]\nfrom = { queue = "a" }\nto = { queue = "b" }')
    router.amqp.queue(name="a")
    router.amqp.queue(name="b")
    channel = router.channel()
    sent = {"headers": {"n": 7, "deep": {"a": [1]}}, "message_id": "m", "priority": 3, "timestamp": 17}
    enqueue(channel, "a", b"x", delivery_mode=2, **sent)
    properties = get(channel, "b").props
    assert {name: getattr(properties, name) for name in sent} == sent


@pytest.mark.parametrize(("qos", "delivery_mode"), [(0, 1), (1, 2), (2, 2)])
def test_the_destinations_qos_decides_persistence(routers, qos, delivery_mode):
    config = '[route.r]\nfrom = { topic = "in" }\nto = { topic = "out", qos = QOS }'
    router = routers(config, {"QOS": qos})
    listener, queue = router.subscriber("out", qos=2), router.amqp.queue(bind=("amq.topic", "out"))
    router.mqtt().publish("in", b"x", qos=1)
    assert listener.next().qos == qos
    assert get(router.channel(), queue).props.delivery_mode == delivery_mode


def test_a_destination_without_a_name_keeps_the_sources(routers):
    router = routers('[route.r]\nfrom = { topic = "in/#" }\nto = { exchange = "x" }')
    receiver = watch(router, "x")
    router.mqtt().publish("in/a/b", b"x")
    assert receiver.next().key == "in.a.b"


def test_content_routing_filters_flattens_and_sets(routers):
    router = routers(OVERHEATING)
    alarms, machine = watch(router, "x.cm.alarm"), router.mqtt()
    machine.publish("enterprise/hamburg/a", motor(80))
    machine.publish("enterprise/lab/a", motor(99))
    machine.publish("enterprise/hamburg/a", motor(80.5))

    alarm = alarms.next()
    body = json.loads(alarm.body)
    assert abs(datetime.fromisoformat(body.pop("timestamp")) - datetime.now(UTC)) < timedelta(minutes=10)
    assert (alarm.key, body) == ("hamburg.overheated", {"motor.temperature": 80.5, "site": "hamburg"})
    eventually(lambda: router.route("overheating")["delivered"] == 1, "the count of deliveries")
    assert (router.route("overheating")["received"], router.route("overheating")["filtered"]) == (3, 2)


@pytest.mark.parametrize("condition", ["payload.n > 1", "NOT (payload.n <= 1)"])
def test_what_is_not_json_or_lacks_the_field_goes_to_otherwise_untouched(routers, condition):
    config = """
    [route.r]
    from = { topic = "in" }
    where = "CONDITION"
    set = { seen = true }
    to = { topic = "out/yes" }
    otherwise = { topic = "out/no" }
    """
    router = routers(config, {"CONDITION": condition})
    listener = router.subscriber("out/#")
    misses = [b"", b"\xff\xfe", b"{", b'{ "m" : 2 }', b'{"n": null}', b"[2]", b'{"n": 2} x', b"[" * 100_000]
    for payload in [*misses, b'{"n": 2}']:
        listener.publish("in", payload)
    *diverted, passed = listener.take(len(misses) + 1)
    assert (set(topics(diverted)), payloads(diverted)) == ({"out/no"}, misses)
    assert (passed.topic, json.loads(passed.payload)) == ("out/yes", {"n": 2, "seen": True})


def test_what_cannot_be_reshaped_is_counted_and_stalls_nothing(routers):
    router = routers('[route.r]\nfrom = { topic = "in" }\nflatten = true\nto = { topic = "out" }')
    listener = router.subscriber("out")
    assert listener.publish("in", b"confidential, and not JSON") == 0
    listener.publish("in", b'{"a": {"b": 1}}')
    assert [json.loads(payload) for payload in payloads(listener.drain())] == [{"a.b": 1}]
    route = router.route("r")
    assert (route["failed"], route["delivered"]) == (1, 1)
    assert "JSON" in route["last_error"]["text"] and "confidential" not in route["last_error"]["text"]


def test_a_field_cannot_add_levels_or_wildcards_to_a_topic(routers):
    config = """
    [route.r]
    from = { topic = "in" }
    to = { topic = "out/${payload.id}" }
    otherwise = { topic = "out" }
    """
    listener = routers(config).subscriber("out/#")
    bad = ["a/b", "+", "#", "a+b", "a\0b", None]
    for value in [*bad, "press-1"]:
        listener.publish("in", to_json({"id": value}))
    assert topics(listener.drain()) == ["out"] * len(bad) + ["out/press-1"]


def test_a_level_cannot_add_words_or_wildcards_to_a_routing_key(routers):
    router = routers(OVERHEATING)
    alarms, machine = watch(router, "x.cm.alarm"), router.mqtt()
    for site in ["a.b", "*", "hamburg"]:
        machine.publish(f"enterprise/{site}/m", motor(90))
    assert alarms.next().key == "hamburg.overheated"
    assert router.route("overheating")["failed"] == 2


def test_a_value_cannot_break_out_of_a_json_string(routers):
    config = '[route.r]\nfrom = { topic = "in/+id" }\nset = { id = "<$id>" }\nto = { topic = "out" }'
    listener = routers(config).subscriber("out")
    listener.publish('in/","admin":"\\', b"{}")
    assert json.loads(listener.next().payload) == {"id": '<","admin":"\\>'}


@pytest.mark.parametrize(
    ("keys", "payload"),
    [
        ("flatten = true", '{"a": {"n": N}}'),
        ('set = { copy = "${payload.n}" }', '{"n": N}'),
        ("split = true", '[{"n": N}]'),
        ('batch = { max = 1, within = "1s" }', '{"n": N}'),
    ],
)
def test_numbers_keep_their_digits(routers, keys, payload):
    router = routers(f'[route.r]\nfrom = {{ topic = "in" }}\n{keys}\nto = {{ topic = "out" }}')
    listener = router.subscriber("out")
    for digits in ["1.10", "-0.0", "1E+2", "12345678901234567890123", "0.1234567890123456789012", "1e300"]:
        listener.publish("in", payload.replace("N", digits))
        seen = []
        json.loads(listener.next().payload, parse_int=seen.append, parse_float=seen.append)
        assert set(seen) == {digits}


def test_split_gives_each_element_and_an_exchange_source_takes_copies(routers):
    router = routers(UNBATCH)
    application = watch(router, "x.connectivity.measurements")
    router.await_route("unbatch", "running")
    listener, channel = router.subscriber("measurements/#"), router.channel()
    elements = [{"deviceId": "a", "v": 1}, {"v": 2}, {"deviceId": 7, "v": 3}]
    publish(channel, "x.connectivity.measurements", "other", to_json([{"deviceId": "no"}]))
    publish(channel, "x.connectivity.measurements", "received", b"[]")
    publish(channel, "x.connectivity.measurements", "received", to_json(elements))

    received = [(message.topic, json.loads(message.payload)) for message in listener.take(2)]
    assert received == [("measurements/a", elements[0]), ("measurements/7", elements[2])]
    assert application.take(3)[2].body == to_json(elements)


def test_a_queue_source_competes_with_its_consumers(routers):
    router = routers('[route.r]\nfrom = { queue = "work" }\nto = { queue = "taken" }')
    router.amqp.queue(name="work")
    router.amqp.queue(name="taken")
    router.await_route("r", "running")
    worker, channel = Consumer(router.channel(), "work", prefetch=1), router.channel()
    jobs = [b"%d" % n for n in range(20)]
    enqueue(channel, "work", *jobs)

    # The worker never acknowledges, so it holds exactly one.
    held = worker.next().body
    assert bodies(Consumer(channel, "taken").take(len(jobs) - 1)) == [job for job in jobs if job != held]
    eventually(lambda: router.depth("work") == 1, "the route to acknowledge its share")


def test_a_batch_goes_when_it_is_full(routers):
    router = routers(BATCH, {"500": 3, "200ms": "1h"})
    store, device = watch(router, "x.cm.measurement", "created"), router.mqtt()
    for n in range(7):
        device.publish(f"measurements/{n}", b"%d" % n)
    assert [json.loads(body) for body in bodies(store.take(2))] == [[0, 1, 2], [3, 4, 5]]
    eventually(lambda: router.depth("amq.route.batch.outbox") == 1, "the seventh to wait alone")


def test_a_batch_goes_when_its_time_is_up_and_holds_only_json(routers):
    router = routers(BATCH)
    store, device = watch(router, "x.cm.measurement", "created"), router.mqtt()
    device.publish("measurements/a", b'1, "smuggled"')
    device.publish("measurements/a", b'{"v": 1}')
    assert json.loads(store.next().body) == [{"v": 1}]
    assert router.route("batch")["failed"] == 1


def test_a_priority_comes_from_a_header_or_its_default(routers):
    config = """
    [route.jobs]
    from = { topic = "events" }
    where = "headers.Name <> ''"
    to = { queue = "jobs", priority = "${headers.Priority:-0}" }
    """
    router = routers(config)
    router.amqp.queue({"x-max-priority": 9}, name="jobs")
    source = router.mqtt(version="5")
    source.publish("events", b"nameless")
    source.publish("events", b"routine", UserProperty=[("Name", "a")])
    source.publish("events", b"urgent", UserProperty=[("Name", "b"), ("Priority", "7")])
    eventually(lambda: router.depth("jobs") == 2, "both jobs")
    assert bodies(drain(router.channel(), "jobs")) == [b"urgent", b"routine"]


def test_signals_become_one_flat_object_for_each_message(routers):
    config = r"""
    [route.signals]
    from = { signals = [
        "telemetry.object-1.signal-1", "telemetry.a.speed", "telemetry.b.speed",
        { topic = "v1.2/plc", field = "door.closed" }, { regex = '^press-\d+\.motor\.', topics = ["+"] },
    ] }
    to = {}
    """
    listener = routers(config).subscriber("/telemetry")
    listener.publish("telemetry", to_json({"object-1": {"signal-1": 1, "signal-2": 2}, "a": {"speed": 3}}))
    listener.publish("telemetry", to_json({"unrelated": 1}))
    listener.publish("v1.2/plc", to_json({"door": {"closed": True}}))
    listener.publish("press-12", to_json({"motor": {"rpm": 900}, "oil": 4}))
    listener.publish("press-x", to_json({"motor": {"rpm": 1}}))
    assert [json.loads(payload) for payload in payloads(listener.drain())] == [
        {"signal-1": 1, "telemetry.a.speed": 3},
        {"closed": True},
        {"press-12.motor.rpm": 900},
    ]


def test_every_repeats_the_latest_of_all_signals(routers):
    config = '[route.r]\nfrom = { signals = ["a.x", "b.y"], every = "50ms" }\nto = { topic = "out" }'
    listener = routers(config).subscriber("out")
    for topic, payload in [("a", {"x": 1}), ("a", {"x": 2}), ("b", {"y": 3})]:
        listener.publish(topic, to_json(payload))
    while "y" not in json.loads(listener.next().payload):
        pass
    assert [json.loads(payload) for payload in payloads(listener.take(2))] == [{"x": 2, "y": 3}] * 2


def test_a_route_joins_only_the_virtual_hosts_that_it_names(routers):
    config = """
    [route.r]
    from = { vhost = "plant", topic = "a/#" }
    to = { vhost = "office" }
    """
    router = routers(config)
    for vhost in ("plant", "office"):
        assert router.route("r")["state"] == "waiting" and vhost in router.route("r")["waiting_for"]
        router.api.put("vhosts", vhost)
        router.api.permit("guest", vhost, EVERYTHING)
        eventually(lambda made=vhost: made not in (router.route("r")["waiting_for"] or ""), vhost)
    router.await_route("r", "running")
    default, office = router.subscriber("a/#"), router.subscriber("a/#", user="office:guest")

    default.publish("a/default", b"")
    router.mqtt(user="plant:guest").publish("a/plant", b"")
    assert office.next().topic == "a/plant"
    assert topics(default.drain()) == ["a/default"]

"""At least once and in order, in one router: through kills, missing and full destinations, and reloads."""

import json

import pytest

from rig.load import Load, numbered
from support import eventually
from support.amqp import Consumer, bodies, channel_error, enqueue, get, publish
from support.mqtt import topics

SOURCES = {
    "topic": '{ topic = "in" }',
    "exchange": '{ exchange = "amq.direct", binding_key = "in" }',
    "queue": '{ queue = "in" }',
}
TARGETS = {
    "topic": '{ topic = "out" }',
    "exchange": '{ exchange = "x", routing_key = "out" }',
    "queue": '{ queue = "out" }',
}


def route(source="topic", target="queue", more="", name="r"):
    return f"[route.{name}]\nfrom = {SOURCES[source]}\nto = {TARGETS[target]}\n{more}\n"


def declare_target(router, target):
    router.amqp.queue(name="out", bind=("amq.topic", "out"))
    if target == "exchange":
        # The exchange comes into being with its binding, so that nothing can arrive between the two.
        binding = {"source": "x", "destination": "out", "destination_type": "queue", "routing_key": "out"}
        router.api.post("definitions", "/", exchanges=[{"name": "x", "type": "direct"}], bindings=[binding])


def load_on(router, source):
    if source == "topic":
        return Load.mqtt(router, "in")
    if source == "queue":
        router.amqp.queue(name="in")
    router.await_route("r", "running")
    return Load.amqp(router, "amq.direct" if source == "exchange" else "", "in")


def receiver(router, queue="out"):
    return Consumer(router.channel(), queue, auto_ack=True)


def kill_twice_under(load, router):
    with load:
        for _ in range(2):
            load.advance(60)
            router.kill()
            router.start()
        load.advance(20)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("topic", "topic"),
        ("topic", "queue"),
        ("exchange", "topic"),
        ("queue", "exchange"),
        ("queue", "queue"),
    ],
)
def test_a_kill_loses_nothing_that_was_acknowledged(routers, source, target):
    router = routers(route(source, target))
    declare_target(router, target)
    kill_twice_under(load := load_on(router, source), router)
    load.assert_delivered(receiver(router))


def test_a_kill_loses_nothing_from_batches(routers):
    router = routers(route(more='batch = { max = 7, within = "300ms" }'))
    declare_target(router, "queue")
    kill_twice_under(load := Load.mqtt(router, "in"), router)
    load.assert_delivered(receiver(router), lambda batch: [element["n"] for element in json.loads(batch)])


def test_an_unfinished_batch_is_completed_after_a_kill(routers):
    router = routers(route(more='batch = { max = 3, within = "1h" }'))
    declare_target(router, "queue")
    device = router.mqtt()
    device.publish("in", b"1")
    device.publish("in", b"2")
    router.kill()
    router.start()
    router.mqtt().publish("in", b"3")
    assert json.loads(receiver(router).next().body) == [1, 2, 3]


@pytest.mark.parametrize(("target", "name"), [("queue", "out"), ("exchange", "x")])
def test_a_route_waits_visibly_for_its_destination(routers, target, name):
    router = routers(route(target=target))
    with Load.mqtt(router, "in") as load:
        load.advance(30)
        router.await_route("r", "waiting")
        assert target in router.route("r")["waiting_for"] and name in router.route("r")["waiting_for"]
        assert router.api.request("GET", f"{target}s", "/", name).status_code == 404
        assert router.depth("amq.route.r.outbox") >= 30
        router.restart()
        declare_target(router, target)
        load.advance(30)
    load.assert_delivered(receiver(router))
    router.await_route("r", "running")
    eventually(lambda: router.depth("amq.route.r.outbox") == 0, "the outbox to empty")


def test_a_route_waits_again_when_its_destination_is_deleted(routers):
    router = routers(route())
    declare_target(router, "queue")
    device, channel = router.mqtt(), router.channel()
    device.publish("in", b"first")
    assert get(channel, "out").body == b"first"
    channel.queue_delete("out")
    device.publish("in", b"second")
    router.await_route("r", "waiting")
    declare_target(router, "queue")
    assert get(channel, "out").body == b"second"


@pytest.mark.parametrize("kind", ["queue", "exchange"])
def test_a_route_waits_for_its_source_and_finds_it_again(routers, kind):
    router = routers(f'[route.r]\nfrom = {{ {kind} = "source" }}\nto = {{ topic = "out" }}')
    listener, channel = router.subscriber("out"), router.channel()
    for payload in (b"first", b"second"):
        router.await_route("r", "waiting")
        assert "source" in router.route("r")["waiting_for"]
        router.api.put(f"{kind}s", "/", "source", durable=True, type="fanout" if kind == "exchange" else None)
        router.await_route("r", "running")
        publish(channel, "source" if kind == "exchange" else "", "source", payload)
        assert listener.next().payload == payload
        router.api.delete(f"{kind}s", "/", "source")


def test_a_full_queue_holds_the_route_back_and_loses_nothing(routers):
    router = routers(route())
    router.amqp.queue({"x-max-length": 5, "x-overflow": "reject-publish"}, name="out")
    with Load.mqtt(router, "in") as load:
        load.advance(20)
    eventually(lambda: router.depth("out") == 5, "the queue to fill")
    eventually(lambda: router.route("r")["last_error"] or router.route("r")["waiting_for"], "a reason")
    load.assert_delivered(receiver(router))
    assert router.route("r")["parked"] == 0


def test_a_full_queue_holds_back_no_other_route(routers):
    other = '[route.other]\nfrom = { topic = "in" }\nto = { queue = "roomy" }'
    router = routers(route() + other)
    router.amqp.queue({"x-max-length": 1, "x-overflow": "reject-publish"}, name="out")
    router.amqp.queue(name="roomy")
    with Load.mqtt(router, "in") as load:
        load.advance(20)
    load.assert_delivered(receiver(router, "roomy"))


@pytest.mark.parametrize("source", ["topic", "queue"])
def test_a_missing_otherwise_queue_blocks_no_good_message(routers, source):
    router = routers(route(source, more='flatten = true\notherwise = { queue = "bad" }'))
    declare_target(router, "queue")
    router.amqp.queue(name="in")
    channel = router.channel()
    for payload in (b"not JSON", numbered(1)):
        publish(channel, "amq.topic" if source == "topic" else "", "in", payload, delivery_mode=2)
    assert json.loads(get(channel, "out").body) == {"n": 1}
    router.amqp.queue(name="bad")
    assert get(channel, "bad").body == b"not JSON"


@pytest.mark.parametrize("target", ["topic", "queue"])
def test_an_output_that_is_too_large_goes_to_otherwise(routers, target):
    more = 'set = { copy = "${payload.text}" }\notherwise = { queue = "bad" }'
    router = routers(route(target=target, more=more), flags=["--max-message-size", "64KiB"])
    declare_target(router, "queue")
    router.amqp.queue(name="bad")
    device, channel = router.mqtt(), router.channel()
    device.publish("in", json.dumps({"text": "x" * 40_000}))
    device.publish("in", json.dumps({"text": "small"}))
    assert json.loads(get(channel, "out").body)["copy"] == "small"
    assert json.loads(get(channel, "bad").body)["text"] == "x" * 40_000


def test_a_batch_never_outgrows_the_largest_message(routers):
    router = routers(
        route(more='batch = { max = 4, within = "500ms" }'), flags=["--max-message-size", "64KiB"]
    )
    device, sent = router.mqtt(), [str(n) * 30_000 for n in range(4)]
    for text in sent:
        device.publish("in", json.dumps(text))
    declare_target(router, "queue")
    store, stored = receiver(router), []
    while len(stored) < len(sent):
        assert len(batch := store.next().body) <= 64 << 10
        stored += json.loads(batch)
    assert stored == sent


def test_clients_cannot_feed_a_routes_own_queue(routers):
    router = routers(route())
    router.mqtt().publish("in", b"genuine")
    with channel_error(403):
        router.channel().queue_bind("amq.route.r.outbox", "amq.topic", "#")
    forged = {"routing_key": "amq.route.r.outbox", "payload": "forged", "payload_encoding": "string"}
    router.api.request("POST", "exchanges", "/", "amq.default", "publish", json=forged)
    router.mqtt().publish("in", b"last")
    declare_target(router, "queue")
    assert bodies(receiver(router).take(2)) == [b"genuine", b"last"]


def test_a_policy_limits_an_outbox(routers):
    router = routers(route())
    router.api.put("policies", "/", "newest", pattern=r"^amq\.route\.", definition={"max-length": 2})
    device = router.mqtt()
    for payload in (b"1", b"2", b"3"):
        device.publish("in", payload)
    declare_target(router, "queue")
    assert bodies(receiver(router).take(2)) == [b"2", b"3"]


def test_a_reload_leaves_unchanged_routes_running(routers):
    def extra(name):
        return f'[route.{name}]\nfrom = {{ topic = "probe" }}\nto = {{ topic = "seen/{name}" }}\n'

    router = routers(route() + extra("old"))
    declare_target(router, "queue")
    listener = router.subscriber("seen/#")
    with Load.mqtt(router, "in") as load:
        for name in ("a", "b", "c"):
            load.advance(20)
            assert router.reload(route() + extra(name))
            listener.publish("probe", b"")
            assert topics(listener.drain()) == [f"seen/{name}"]
    # No repeat, and no counter starts again.
    assert load.assert_delivered(receiver(router)) == load.acknowledged
    assert router.route("r")["received"] == len(load.acknowledged)


def test_a_changed_route_misses_nothing_during_a_reload(routers):
    router = routers(route())
    declare_target(router, "queue")
    with Load.mqtt(router, "in", pause_s=0) as load:
        for version in range(4):
            load.advance(20)
            assert router.reload(route(more=f"set = {{ version = {version} }}"))
    load.assert_delivered(receiver(router))


def test_a_reload_with_a_mistake_changes_nothing(routers):
    router = routers(route(target="topic"))
    listener = router.subscriber("out")
    assert not router.reload(route(name="good") + route(name="bad", more='where = "payload.a >"'))
    listener.publish("in", b"still routed")
    assert listener.next().payload == b"still routed"
    assert [each["name"] for each in router.api.get("routes")] == ["r"]


def test_removing_a_route_keeps_what_it_had_acknowledged(routers):
    router = routers(route())
    router.mqtt().publish("in", b"owed")
    assert router.reload("")
    assert router.depth("amq.route.r.outbox") == 1
    assert router.reload(route())
    declare_target(router, "queue")
    assert get(router.channel(), "out").body == b"owed"


def test_a_paused_route_leaves_its_source_queue_alone(routers):
    router = routers(route("queue", more="enabled = false"))
    declare_target(router, "queue")
    router.amqp.queue(name="in")
    enqueue(router.channel(), "in", b"kept")
    assert router.route("r")["state"] == "paused"
    assert router.api.get("queues", "/", "in")["consumers"] == 0
    assert router.reload(route("queue"))
    assert get(router.channel(), "out").body == b"kept"

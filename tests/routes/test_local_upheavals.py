"""Routes go on after what they stand on has been deleted or changed."""

import contextlib
import json
import time
from pathlib import Path

import pytest

from rig.mqtt_link import numbers, publish_all
from support import eventually
from support.amqp import Consumer, bodies, enqueue, get
from support.mqtt import payloads

IN_PLANT = """
[route.copy]
from = { topic = "in", vhost = "plant" }
to = { topic = "out" }

[route.fan]
from = { exchange = "amq.fanout", vhost = "plant" }
to = { topic = "out" }
"""


def route(to, more=""):
    return f'[route.r]\nfrom = {{ topic = "in" }}\nto = {{ {to} }}\n{more}\n'


def test_routes_follow_a_virtual_host_that_is_deleted_and_made_again(routers):
    router = routers(IN_PLANT)
    listener = router.subscriber("out")
    for text in ("first", "second", "third"):
        router.api.put("vhosts", "plant")
        for exchange in ("amq.topic", "amq.fanout"):
            message = {"routing_key": "in", "payload": text, "payload_encoding": "string"}
            router.api.request("POST", "exchanges", "plant", exchange, "publish", json=message)
            assert listener.next().payload == text.encode()
        router.api.delete("vhosts", "plant")
    assert router.reload(route('topic = "out"'))


def test_the_definitions_that_make_a_virtual_host_bring_its_routes_at_once(routers):
    router = routers(IN_PLANT)
    everything = {"configure": ".*", "write": ".*", "read": ".*"}
    definitions = {
        "vhosts": [{"name": "plant"}],
        "permissions": [{"user": "guest", "vhost": "plant", **everything}],
    }
    router.api.post("definitions", **definitions)
    bindings = router.api.get("exchanges", "plant", "amq.fanout", "bindings", "source")
    assert [binding["destination"] for binding in bindings] == ["amq.route.fan.inbox"]


def test_routes_take_the_wills_and_dead_letters_that_fell_due_while_the_router_was_off(routers):
    router = routers(route('queue = "out"'))
    router.amqp.queue(name="out")
    expiring = {
        "x-message-ttl": 1000,
        "x-dead-letter-exchange": "amq.topic",
        "x-dead-letter-routing-key": "in",
    }
    router.amqp.queue(expiring, name="expiring")
    router.mqtt(version="5", will=("in", b"will"), SessionExpiryInterval=600)
    enqueue(router.channel(), "expiring", b"dead letter", delivery_mode=2)
    router.kill()
    time.sleep(1)
    router.start()
    inbox = Consumer(router.channel(), "out")
    assert sorted(bodies(inbox.take(2))) == [b"dead letter", b"will"]


def test_an_idle_router_with_routes_does_not_wake(routers):
    router = routers(route('queue = "out"'))
    router.amqp.queue(name="out")

    def switches():
        """Of the whole process."""
        statuses = Path(f"/proc/{router.process.pid}/task").glob("*/status")
        with contextlib.suppress(OSError):
            return [status.read_text().partition("voluntary_ctxt_switches")[2] for status in statuses]

    def is_asleep():
        before = switches()
        time.sleep(0.5)
        return before and switches() == before

    eventually(is_asleep, "every thread to sleep")


def test_a_deleted_outbox_comes_back(routers):
    router = routers(route('queue = "out"'))
    router.amqp.queue(name="out")
    router.api.delete("queues", "/", "amq.route.r.outbox")
    eventually(lambda: router.route("r")["queues"], "the outbox")
    router.mqtt().publish("in", b"after")
    assert get(router.channel(), "out").body == b"after"


def test_an_unfinished_batch_is_delivered_when_batching_ends(routers):
    router = routers(route('topic = "out"', 'batch = { max = 9, within = "1h" }'))
    listener = router.subscriber("out")
    listener.publish("in", b"1")
    assert router.reload(route('topic = "out"'))
    assert listener.next().payload == b"1"


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    "before",
    [
        route('link = "far"', '[link.far]\nurl = "mqtt://127.0.0.1"\nenabled = false'),
        route('queue = "missing"'),
        route('exchange = "missing"'),
        route('topic = "out"', 'batch = { max = 9, within = "1h" }'),
        route('queue = "missing"').replace('"in"', '"in", vhost = "plant"'),
    ],
    ids=["link", "queue", "exchange", "batch", "vhost"],
)
def test_a_backlog_goes_first_to_where_the_route_leads_now(routers, before, restarts):
    router = routers(before)
    router.api.put("vhosts", "plant")
    home = router.route("r")["vhost"]
    router.amqp.queue(name="seen", bind=("amq.topic", "out"))
    for text in "12":
        if home == "/":
            router.mqtt().publish("in", text)
        else:
            message = {"routing_key": "in", "payload": text, "payload_encoding": "string"}
            router.api.request("POST", "exchanges", home, "amq.topic", "publish", json=message)
    if restarts:
        router.configure(route('topic = "out"'))
        router.restart()
    else:
        assert router.reload(route('topic = "out"'))
    router.mqtt().publish("in", b"3")
    channel = router.channel()
    assert [get(channel, "seen").body for _ in range(3)] == [b"1", b"2", b"3"]
    assert router.api.get("queues", "plant") == []
    assert "no route empties" not in router.log()


def test_a_backlog_that_is_not_json_spoils_no_batch(routers):
    router = routers(route('queue = "out"'))
    device = router.mqtt()
    for payload in (b"1", b"not JSON", b"2"):
        device.publish("in", payload)
    assert router.reload(route('queue = "out"', 'batch = { max = 2, within = "100ms" }'))
    router.amqp.queue(name="out")
    channel = router.channel()
    assert [get(channel, "out").body for _ in range(3)] == [b"[1]", b"not JSON", b"[2]"]


def test_a_removed_route_returns_what_it_held_of_a_remote_queue(routers):
    far = routers("")
    far.amqp.queue(name="jobs")
    link = f'[link.far]\nurl = "amqp://{far.address("amqp")}"\n'
    near = routers(link + '[route.r]\nfrom = { link = "far", queue = "jobs" }\nto = { topic = "out" }')
    near.amqp.queue({"x-max-length": 0, "x-overflow": "reject-publish"}, bind=("amq.topic", "out"))
    enqueue(far.channel(), "jobs", b"the only copy")
    eventually(lambda: near.route("r")["received"] > 1, "the message to be tried again")
    assert near.reload(link)
    assert get(far.channel(), "jobs").body == b"the only copy"


def test_samples_leave_the_reserve_of_the_disk_alone(routers):
    config = """
    [route.r]
    from = { signals = ["in.text"], every = "20ms" }
    to = { queue = "missing" }

    [route.clock]
    from = { signals = ["in.tick"], every = "20ms" }
    to = { topic = "ticks", qos = 0 }
    """
    router = routers(config, flags=["--disk-limit", "64MiB"])
    router.mqtt().publish("in", json.dumps({"text": "x" * 500_000, "tick": 1}))

    def space():
        return router.cli_json("status")["disk"]["space"]

    eventually(lambda: space() in ("full", "exhausted"), "the disk to fill")
    router.subscriber("ticks").take(100)
    assert space() == "full"


def test_a_route_from_a_link_shows_that_its_outbox_holds_it_back(routers):
    far = routers("")
    link = f'[link.far]\nurl = "mqtt://{far.address()}"\n'
    near = routers(link + '[route.r]\nfrom = { link = "far", topic = "in" }\nto = { queue = "out" }')
    near.amqp.queue(name="out")
    near.refuse_all("amq.route.r.outbox")
    near.await_route("r", "running")
    far.mqtt().publish("in", b"1")
    near.await_reason("r", "no room")
    near.api.delete("policies", "/", "amq.route.r.outbox")
    assert get(near.channel(), "out").body == b"1"
    near.await_route("r", "running")


@pytest.mark.parametrize("more", ["", 'otherwise = { queue = "rejects" }', "batch = { max = 1 }"])
def test_a_full_subscriber_holds_up_no_link_and_repeats_nothing(routers, more):
    far = routers("")
    near = routers(f"""
    [link.far]
    url = "mqtt://{far.address()}"

    [route.other]
    from = {{ link = "far", topic = "in/#" }}
    to = {{ topic = "out/other" }}

    [route.r]
    from = {{ link = "far", topic = "in/#" }}
    to = {{ topic = "out/r" }}
    {more}
    """)
    # Each is declared on a connection of its own, so both shards have one.
    for name in ("full-1", "full-2"):
        channel = near.channel()
        channel.queue_declare(
            name, durable=True, arguments={"x-max-length": 1, "x-overflow": "reject-publish"}
        )
        channel.queue_bind(name, "amq.topic", "out.r")
    near.amqp.queue(name="rejects")
    near.await_route("r", "running")
    listeners, sent = [near.subscriber("out/r"), near.subscriber("out/other")], numbers(20)
    publish_all(far.mqtt(), "in/a", sent)

    aside = "rejects" if "otherwise" in more else "amq.route.r.parked"
    eventually(lambda: near.route("r")["diverted" if "otherwise" in more else "parked"] == 19, "the refusals")
    assert [body.strip(b"[]") for body in bodies(Consumer(near.channel(), aside).take(19))] == sent[1:]
    for listener in listeners:
        assert [payload.strip(b"[]") for payload in payloads(listener.drain())] == sent
    assert "subscriber" in near.route("r")["last_error"]["text"]
    assert near.route("other")["parked"] == 0


def test_a_queue_source_waits_for_a_full_subscriber_and_the_others_get_few_copies(routers):
    router = routers('[route.r]\nfrom = { queue = "jobs" }\nto = { topic = "out" }')
    router.amqp.queue({"x-max-length": 0, "x-overflow": "reject-publish"}, bind=("amq.topic", "out"))
    listener, started = router.subscriber("out"), time.monotonic()
    enqueue(router.channel(), router.amqp.queue(name="jobs"), b"1")
    listener.take(5)
    assert time.monotonic() - started > 3


def test_a_route_shows_that_its_source_queue_is_exclusive(routers):
    router = routers('[route.r]\nfrom = { queue = "private" }\nto = { topic = "out" }')
    router.channel().queue_declare("private", exclusive=True)
    router.await_reason("r", "exclusive")

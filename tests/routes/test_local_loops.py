"""Every shape of loop within one router comes to an end, and the message still gets where it should."""

import json

import pytest

from support import eventually
from support.amqp import drain, enqueue, get, publish
from support.mqtt import topics


def routes(*ends, more=""):
    each = (f"[route.r{n}]\nfrom = {{ {a} }}\nto = {{ {b} }}\n{more}\n" for n, (a, b) in enumerate(ends))
    return "".join(each)


def await_loop_cut(router, count=1):
    eventually(
        lambda: sum(route["looped"] for route in router.api.get("routes")) >= count, "a loop to be cut"
    )


def await_running(router):
    eventually(lambda: all(route["state"] == "running" for route in router.api.get("routes")), "all routes")


def test_a_route_does_not_take_its_own_output(routers):
    router = routers(routes(('topic = "a/#rest"', 'topic = "a/copy/$rest"')))
    listener = router.subscriber("a/#")
    listener.publish("a/x", b"")
    assert sorted(topics(listener.drain())) == ["a/copy/x", "a/x"]
    assert router.route("r0")["looped"] == 1


def test_a_route_may_reshape_in_place_once(routers):
    router = routers(routes(('topic = "a"', 'topic = "a"'), more="set = { seen = true }"))
    listener = router.subscriber("a")
    listener.publish("a", b"{}")
    assert sorted((json.loads(message.payload) for message in listener.drain()), key=len) == [
        {},
        {"seen": True},
    ]


def test_two_topics_that_mirror_each_other_get_one_copy_each(routers):
    router = routers(routes(('topic = "a/#x"', 'topic = "b/$x"'), ('topic = "b/#x"', 'topic = "a/$x"')))
    listener = router.subscriber("+/x")
    for topic in ("a/x", "b/x", "a/x"):
        listener.publish(topic, b"the same each time")
        assert sorted(topics(listener.drain())) == ["a/x", "b/x"]


def test_a_ping_pong_that_reshapes_passes_each_route_once(routers):
    config = routes(('topic = "a"', 'topic = "b"'), ('topic = "b"', 'topic = "a"'), more="flatten = true")
    listener = routers(config).subscriber("+")
    listener.publish("a", b"{}")
    assert sorted(topics(listener.drain())) == ["a", "a", "b"]


def test_a_chain_is_no_loop(routers):
    router = routers(routes(*((f'topic = "t/{n}"', f'topic = "t/{n + 1}"') for n in range(8))))
    listener = router.subscriber("t/#")
    listener.publish("t/0", b"")
    assert sorted(topics(listener.drain())) == [f"t/{n}" for n in range(9)]


def test_routes_that_all_feed_each_other_come_to_an_end(routers):
    config = routes(*(('topic = "t/+"', f'topic = "t/{n}"') for n in range(12)), more="flatten = true")
    listener = routers(config).subscriber("t/0")
    listener.publish("t/start", b"{}")
    # Through no other route, one or two. Every order of the other eleven would be a hundred million.
    assert len(listener.drain()) == 1 + 11 + 11 * 10


def test_a_loop_through_otherwise_ends(routers):
    more = 'where = "payload.ok = true"\notherwise = { topic = "a/rejected" }'
    listener = routers(routes(('topic = "a/#"', 'topic = "b"'), more=more)).subscriber("a/#")
    listener.publish("a/x", b"{}")
    assert sorted(topics(listener.drain())) == ["a/rejected", "a/x"]


@pytest.mark.parametrize("more", ["", "flatten = true", 'batch = { max = 1, within = "1s" }'])
def test_a_loop_through_an_exchange_source_ends(routers, more):
    ends = ('exchange = "amq.fanout"', 'exchange = "amq.fanout", routing_key = "again"')
    router = routers(routes(ends, more=more))
    await_running(router)
    tap, channel = router.amqp.queue(bind=("amq.fanout", "")), router.channel()
    publish(channel, "amq.fanout", "first", b"{}")
    await_loop_cut(router)
    eventually(lambda: router.depth("amq.route.r0.inbox") + router.depth("amq.route.r0.outbox") == 0, "rest")
    deliveries = drain(channel, tap)
    assert [delivery.key for delivery in deliveries] == ["first", "again"]
    assert [delivery.headers for delivery in deliveries] == [{}, {}]


def test_a_loop_between_a_topic_and_an_exchange_ends(routers):
    there = ('topic = "a"', 'exchange = "amq.direct"')
    back = ('exchange = "amq.direct", binding_key = "a"', 'topic = "a"')
    router = routers(routes(there, back))
    await_running(router)
    listener = router.subscriber("a")
    listener.publish("a", b"")
    await_loop_cut(router)
    assert topics(listener.drain()) == ["a"]


def test_a_loop_through_a_binding_to_the_source_queue_ends(routers):
    router = routers(routes(('queue = "q"', 'topic = "t"')))
    router.amqp.queue(name="q", bind=("amq.topic", "t"))
    listener = router.subscriber("t")
    enqueue(router.channel(), "q", b"x")
    await_loop_cut(router)
    assert topics(listener.drain()) == ["t"]


@pytest.mark.parametrize("ends", [[("q", "q")], [("q", "p"), ("p", "q")]], ids=["itself", "ping-pong"])
def test_a_loop_of_queues_ends_and_keeps_the_message(routers, ends):
    router = routers(routes(*((f'queue = "{a}"', f'queue = "{b}"') for a, b in ends)))
    router.amqp.queue(name="p")
    router.amqp.queue(name="q")
    enqueue(router.channel(), "q", b"the only copy", delivery_mode=2)
    await_loop_cut(router)

    def parking():
        queues = router.api.get("queues")
        return [queue["name"] for queue in queues if queue["name"].endswith(".parked") and queue["messages"]]

    (queue,) = eventually(parking, "the message to be parked")
    rescue = f'[route.rescue]\nfrom = {{ queue = "{queue}" }}\nto = {{ queue = "rescued" }}'
    router.amqp.queue(name="rescued")
    assert router.reload(router.config_file.read_text() + rescue)
    assert get(router.channel(), "rescued").body == b"the only copy"


def test_a_batch_that_many_routes_feed_is_no_loop(routers):
    feeders = routes(*((f'topic = "in/{n}"', 'topic = "all"') for n in range(40)))
    rest = """
    [route.batch]
    from = { topic = "all" }
    batch = { max = 40, within = "1h" }
    to = { topic = "batches" }

    [route.on]
    from = { topic = "batches" }
    to = { topic = "out" }

    [route.back]
    from = { topic = "out" }
    to = { topic = "all" }
    """
    router = routers(feeders + rest)
    listener = router.subscriber("out")
    for n in range(40):
        listener.publish(f"in/{n}", str(n))
    assert sorted(json.loads(listener.next().payload)) == list(range(40))
    eventually(lambda: router.route("batch")["looped"] == 1, "the batch to be stopped on its return")

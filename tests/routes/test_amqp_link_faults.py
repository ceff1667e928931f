"""An AMQP link between two routers, when the network or either end fails, and with a link each way."""

import pytest

from rig.load import Load, assert_complete_and_ordered, number_in, numbered
from support import eventually
from support.amqp import Consumer, await_ready, bodies, enqueue, publish, ready

LINK = """
[link.far]
url = "amqp://127.0.0.1:PORT"
client_id = "near"
keepalive = "KEEPALIVE"
"""
ROUTES = {
    "out": """
        [route.move]
        from = { queue = "source" }
        to = { link = "far", queue = "target" }
    """,
    "in": """
        [route.move]
        from = { link = "far", queue = "source" }
        to = { queue = "target" }
    """,
}


class Pair:
    """Messages go from the queue `source` on the sender to the queue `target` on the receiver."""

    def __init__(self, direction, routers, proxies, keepalive="60s"):
        self.far = routers()
        self.proxy = proxies(self.far.port("amqp"))
        self.near = routers(LINK + ROUTES[direction], {"PORT": self.proxy.port, "KEEPALIVE": keepalive})
        self.sender, self.receiver = (self.near, self.far) if direction == "out" else (self.far, self.near)
        self.sender.amqp.queue(name="source")
        self.receiver.amqp.queue(name="target")

    def await_progress(self):
        channel = self.receiver.channel()
        before = ready(channel, "target")
        eventually(lambda: ready(channel, "target") > before, "more messages to cross")


@pytest.mark.parametrize("direction", ROUTES)
@pytest.mark.parametrize("fault", ["cut", "lost replies", "kill near", "kill far"])
def test_a_fault_under_load_loses_nothing_and_keeps_the_order(direction, fault, routers, proxies):
    pair = Pair(direction, routers, proxies)
    with Load.amqp(pair.sender, "", "source") as load:
        pair.await_progress()
        if fault.startswith("kill"):
            victim = pair.near if fault == "kill near" else pair.far
            victim.kill()
            victim.start()
        else:
            if fault == "lost replies":
                pair.proxy.stall(requests=direction == "in", replies=direction == "out")
                load.advance(20)
            pair.proxy.cut()
            load.advance(20)
            pair.proxy.resume()
        pair.await_progress()
        load.advance(20)
    load.assert_delivered(Consumer(pair.receiver.channel(), "target", auto_ack=True))


@pytest.mark.parametrize("direction", ROUTES)
def test_a_stall_in_a_backlog_is_noticed_and_it_drains_with_no_new_traffic(direction, routers, proxies):
    count = 6000
    pair = Pair(direction, routers, proxies, keepalive="1s")
    # A target that is full stops the backlog part of the way, however fast the machine is.
    pair.receiver.api.put(
        "policies",
        "/",
        "narrow",
        pattern="^target$",
        definition={"max-length": 100, "overflow": "reject-publish"},
    )
    channel = pair.sender.channel(confirm=False)
    enqueue(channel, "source", *map(numbered, range(count)), delivery_mode=2)
    channel.close()
    await_ready(pair.receiver.channel(), "target", 100)

    pair.near.await_link("far", "up")
    pair.proxy.stall()
    pair.receiver.api.delete("policies", "/", "narrow")
    pair.near.await_log("no heartbeat")
    pair.proxy.resume()

    consumer, received = Consumer(pair.receiver.channel(), "target", auto_ack=True), {}
    while len(received) < count:
        received.update(dict.fromkeys(number_in(consumer.next().body)))
    assert_complete_and_ordered(range(count), received)


@pytest.mark.parametrize(
    "route",
    [
        'from = { topic = "shared/#" }\nto = { link = "far" }',
        'from = { link = "far", topic = "shared/#" }\nto = { vhost = "/" }',
    ],
    ids=["out", "in"],
)
def test_two_routers_that_link_to_each_other_have_one_copy_each(route, routers):
    both = [routers(start=False), routers(start=False)]
    for router, other in (both, both[::-1]):
        router.configure(f"{LINK}[route.share]\n{route}", {"PORT": other.port("amqp"), "KEEPALIVE": "60s"})
        router.start()
    for router in both:
        router.await_link("far", "up")
        if route.startswith("from = { link"):
            eventually(
                lambda r=router: r.api.get("exchanges", "/", "amq.topic", "bindings", "source"), "a binding"
            )
    consumers = [Consumer(r.channel(), r.amqp.queue(bind=("amq.topic", "shared.#"))) for r in both]
    channels = [router.channel() for router in both]

    # A copy that came back would be ahead of the next message from that side.
    for turn in range(4):
        publish(channels[turn % 2], "amq.topic", "shared.a", b"%d" % turn, delivery_mode=2)
        deliveries = [consumer.next() for consumer in consumers]
        assert bodies(deliveries) == [b"%d" % turn] * 2
        assert [delivery.props.headers for delivery in deliveries] == [None, None]

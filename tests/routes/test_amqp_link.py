"""What an AMQP link does with each message, against another router and against RabbitMQ."""

import decimal

import pika
import pytest

from rig.rabbitmq import CERTIFIED_USER, MAX_MESSAGE_BYTES, RabbitMq
from rig.router import example
from support import eventually, unique
from support.amqp import (
    Consumer,
    await_ready,
    bodies,
    channel_error,
    drain,
    enqueue,
    get,
    publish,
    queue_exists,
    ready,
)

LINK = """
[link.far]
url = "amqp://127.0.0.1:PORT"
client_id = "near"
"""
PUSH = """
[route.push]
from = { queue = "out" }
to = { link = "far", queue = "there" }
"""
PULL = """
[route.pull]
from = { link = "far", queue = "waiting" }
to = { queue = "in" }
"""
COPY = """
[route.copy]
from = { link = "far", exchange = "events", binding_key = "KEY" }
to = { queue = "in" }
"""
COPIES = "corelane.near.copy"
PROPERTIES = {
    "content_type": "application/json",
    "content_encoding": "identity",
    "headers": {"z": 1, "a": {"y": [True, None, b"\xff"], "b": decimal.Decimal("1.50")}, "m": 1 << 40},
    "delivery_mode": 2,
    "priority": 3,
    "correlation_id": "c-17",
    "reply_to": "replies",
    "expiration": "3600000",
    "message_id": "m-17",
    "timestamp": 1700000000,
    "type": "order",
    "user_id": "guest",
    "app_id": "erp",
}


@pytest.fixture(params=["corelane", "rabbitmq"])
def far(request):
    if request.param == "rabbitmq":
        return request.getfixturevalue("rabbitmq")
    return request.getfixturevalue("routers")(f"max_message_size = {MAX_MESSAGE_BYTES}")


@pytest.fixture
def linked(far, routers):
    """Starts a router with a link to `far`."""
    return lambda routes, **replace: routers(LINK + routes, {"PORT": far.port("amqp"), **replace})


def numbers(count, first=0):
    return [b"%d" % number for number in range(first, first + count)]


def assert_intact(delivery, body, properties, far):
    """As a client of `far` gets it with no link between. RabbitMQ itself sorts the headers."""
    channel, queue = far.channel(), far.amqp.queue()
    enqueue(channel, queue, b"", **properties)
    assert delivery.body == body
    assert delivery.props == pika.BasicProperties(**properties)
    assert delivery.props.encode() == get(channel, queue).props.encode()


def is_routed(channel, exchange, key):
    try:
        publish(channel, exchange, key, b"probe", mandatory=True)
    except pika.exceptions.UnroutableError:
        return False
    return True


def await_binding(far, exchange, key):
    channel = far.channel()
    eventually(lambda: is_routed(channel, exchange, key), f"a binding for {key}")


def test_properties_and_bodies_pass_unchanged_both_ways(far, linked):
    near = linked(PUSH + PULL)
    cases = [(b"{}", PROPERTIES), (b"", {"delivery_mode": 2}), (bytes(range(256)) * 2000, PROPERTIES)]
    for sender, source, receiver, target in ((near, "out", far, "there"), (far, "waiting", near, "in")):
        consumer = Consumer(receiver.channel(), receiver.amqp.queue(name=target))
        channel, queue = sender.channel(), sender.amqp.queue(name=source)
        for body, properties in cases:
            enqueue(channel, queue, body, **properties)
            delivery = consumer.next()
            # With routes both ways, another make of broker has to carry the trail.
            if receiver is far and isinstance(far, RabbitMq) and "x-corelane-via" in delivery.headers:
                del delivery.props.headers["x-corelane-via"]
                delivery.props.headers = delivery.props.headers or None
            assert_intact(delivery, body, properties, far)


def test_topics_stand_for_amq_topic(far, linked):
    far.amqp.queue_name("corelane.near.down")
    consumer = Consumer(far.channel(), far.amqp.queue(bind=("amq.topic", "plants.#")))
    near = linked("""
        [route.up]
        from = { topic = "site/+line/count" }
        to = { link = "far", topic = "plants/$line" }

        [route.down]
        from = { link = "far", topic = "erp/+kind" }
        to = { topic = "site/erp/$kind" }
    """)
    near.mqtt().publish("site/7/count", b"17", 1)
    delivery = consumer.next()
    assert (delivery.key, delivery.body, delivery.props.delivery_mode) == ("plants.7", b"17", 2)

    subscriber = near.subscriber("site/erp/#")
    await_binding(far, "amq.topic", "erp.orders")
    [message] = subscriber.take(1)
    assert (message.topic, message.payload) == ("site/erp/orders", b"probe")


def test_a_message_does_not_come_back_through_the_remote(far, linked):
    far.amqp.queue_name("corelane.near.down")
    near = linked("""
        [route.up]
        from = { topic = "shared/#" }
        to = { link = "far" }

        [route.down]
        from = { link = "far", topic = "shared/#" }
        to = { vhost = "/" }
    """)
    here = near.subscriber("shared/#")
    await_binding(far, "amq.topic", "shared.probe")
    here.take(1)
    there = Consumer(far.channel(), far.amqp.queue(bind=("amq.topic", "shared.a")))
    near.mqtt().publish("shared/a", b"up", 1)
    assert there.next().body == b"up"
    publish(far.channel(), "amq.topic", "shared.a", b"down")
    assert [message.payload for message in here.take(2)] == [b"up", b"down"]
    near.mqtt().publish("shared/a", b"last", 1)
    assert bodies(there.take(2)) == [b"down", b"last"]


def test_a_missing_queue_is_waited_for_and_never_declared(far, linked):
    near = linked(PUSH + PULL)
    near.amqp.queue(name="in")
    enqueue(near.channel(), near.amqp.queue(name="out"), *numbers(20))
    near.await_reason("push", "there")
    near.await_reason("pull", "waiting")
    assert not any(queue_exists(far.amqp.connect(), name) for name in ("there", "waiting"))

    assert bodies(Consumer(far.channel(), far.amqp.queue(name="there")).take(20)) == numbers(20)
    consumer, channel = Consumer(near.channel(), "in"), far.channel()
    # Deleting the queue cancels the link's consumer.
    for body in (b"first", b"second"):
        enqueue(channel, far.amqp.queue(name="waiting"), body)
        assert consumer.next().body == body
        channel.queue_delete("waiting")
        near.await_reason("pull", "waiting")


def test_a_missing_exchange_is_waited_for(far, linked):
    far.amqp.queue_name(COPIES)
    near = linked(COPY + PUSH.replace('queue = "there"', 'exchange = "results"'), KEY="a")
    near.amqp.queue(name="in")
    enqueue(near.channel(), near.amqp.queue(name="out"), *numbers(5))
    near.await_reason("push", "no exchange 'results'")
    near.await_reason("copy", "no exchange 'events'")

    # An alternate exchange leaves no moment at which the new exchange has nowhere to put a message.
    spare = far.amqp.exchange("fanout")
    consumer = Consumer(far.channel(), far.amqp.queue(bind=(spare, "")))
    far.amqp.exchange("direct", {"alternate-exchange": spare}, name="results")
    assert bodies(consumer.take(5)) == numbers(5)
    await_binding(far, far.amqp.exchange("direct", name="events"), "a")
    assert get(near.channel(), "in").body == b"probe"


def test_nothing_is_taken_before_the_destination_exists(far, linked):
    channel = far.channel()
    enqueue(channel, far.amqp.queue(name="waiting"), *numbers(5))
    near = linked(PULL)
    near.await_link("far", "up")
    near.await_reason("pull", "in")
    assert ready(channel, "waiting") == 5
    assert bodies(Consumer(near.channel(), near.amqp.queue(name="in")).take(5)) == numbers(5)


def test_a_reload_removes_the_bindings_that_a_route_no_longer_has(far, linked):
    far.amqp.queue_name(COPIES)
    far.amqp.exchange("direct", name="events")
    near = linked(COPY, KEY="old")
    consumer = Consumer(near.channel(), near.amqp.queue(name="in"))
    await_binding(far, "events", "old")
    assert consumer.next().body == b"probe"

    assert near.reload(LINK + COPY, {"PORT": far.port("amqp"), "KEY": "new"})
    await_binding(far, "events", "new")
    assert consumer.next().body == b"probe"
    channel = far.channel()
    eventually(lambda: not is_routed(channel, "events", "old"), "the old binding to go")
    publish(channel, "events", "new", b"last")
    while consumer.next().body != b"last":
        pass
    await_ready(channel, COPIES, 0)

    assert near.reload(LINK, {"PORT": far.port("amqp")})
    connection = far.amqp.connect()
    eventually(lambda: not queue_exists(connection, COPIES), "the route's queue to go")


def test_bindings_that_a_route_has_lost_while_the_router_was_off_are_removed(far, linked):
    far.amqp.queue_name(COPIES)
    far.amqp.exchange("direct", name="events")
    near = linked(COPY, KEY="old")
    near.amqp.queue(name="in")
    await_binding(far, "events", "old")

    near.kill()
    near.configure(LINK + COPY, {"PORT": far.port("amqp"), "KEY": "new"})
    near.start()
    await_binding(far, "events", "new")
    channel = far.channel()
    eventually(lambda: not is_routed(channel, "events", "old"), "the old binding to go")

    near.stop()
    eventually(
        lambda: channel.queue_declare(COPIES, passive=True).method.consumer_count == 0, "the link to go"
    )
    channel.queue_purge(COPIES)
    near.configure(LINK, {"PORT": far.port("amqp")})
    near.start()
    connection = far.amqp.connect()
    eventually(lambda: not queue_exists(connection, COPIES), "the route's queue to go")


def test_a_full_queue_holds_the_route_and_loses_nothing(far, linked):
    far.amqp.queue({"x-max-length": 4, "x-overflow": "reject-publish"}, name="there")
    near, channel = linked(PUSH), far.channel()
    enqueue(near.channel(), near.amqp.queue(name="out"), *numbers(10))
    near.await_reason("push", "full")
    assert ready(channel, "there") == 4
    received = set()
    eventually(lambda: received.update(bodies(drain(channel, "there"))) or len(received) == 10, "all ten")


def test_a_message_that_is_refused_for_good_is_parked_and_the_rest_go_on(far, linked):
    near = linked(PUSH)
    near.api.put("users", "erp", password="secret", tags="")
    near.api.permit("erp", "/", (".*", ".*", ".*"))
    channel, foreign = near.channel(), near.channel(user="erp", password="secret")
    near.amqp.queue(name="out")
    large = b"x" * (MAX_MESSAGE_BYTES + 1)
    enqueue(channel, "out", *numbers(20), large, *numbers(20, 20))
    enqueue(foreign, "out", b"foreign", user_id="erp")
    enqueue(channel, "out", *numbers(20, 40))

    consumer, received = Consumer(far.channel(), far.amqp.queue(name="there")), {}
    while b"59" not in received:
        received[consumer.next().body] = None
    assert list(received) == numbers(60)
    await_ready(channel, "amq.route.push.parked", 2)
    assert bodies(drain(channel, "amq.route.push.parked")) == [large, b"foreign"]
    assert near.link("far")["connects"] == 1


class UnreadableProperties(pika.BasicProperties):
    """A header of the specification's type `U`, which RabbitMQ does not know."""

    def encode(self):
        return [b"\x20\x00\x00\x00\x00\x05\x01kU\x00\x01"]


def test_a_message_that_ends_the_whole_connection_is_found_and_parked(rabbitmq, routers):
    near = routers(LINK + PUSH, {"PORT": rabbitmq.port("amqp")})
    channel = near.channel()
    enqueue(channel, near.amqp.queue(name="out"), *numbers(10))
    channel.basic_publish("", "out", b"unreadable", UnreadableProperties())
    enqueue(channel, "out", *numbers(10, 10))

    consumer, received = Consumer(rabbitmq.channel(), rabbitmq.amqp.queue(name="there")), {}
    while b"19" not in received:
        received[consumer.next().body] = None
    assert list(received) == numbers(20)
    assert bodies(drain(channel, "amq.route.push.parked")) == [b"unreadable"]
    assert near.link("far")["connects"] > 1


def test_forbidden_topics_and_oversize_properties_go_to_otherwise(routers):
    far = routers()
    user, password = far.api.user()
    far.api.put("topic-permissions", "/", user, exchange="amq.topic", write="^open", read=".*")
    consumer = Consumer(far.channel(), far.amqp.queue(bind=("amq.topic", "#")))
    route = """
        [route.up]
        from = { topic = "#" }
        to = { link = "far" }
        otherwise = { queue = "rejects" }
    """
    near = routers(f'{LINK}username = "{user}"\npassword = "{password}"\n{route}', {"PORT": far.port("amqp")})
    rejects, client = Consumer(near.channel(), near.amqp.queue(name="rejects")), near.mqtt(version="5")
    client.publish("secret/a", b"forbidden", 1)
    client.publish("open/a", b"wordy", 1, UserProperty=[(name, "v" * 60000) for name in "abc"])
    client.publish("open/a", b"fine", 1)
    assert consumer.next().body == b"fine"
    eventually(lambda: near.route("up")["diverted"] == 2, "both to be diverted")
    assert rejects.next().body == b"forbidden"


def test_a_wrong_password_is_shown_without_the_password(far, routers):
    near = routers(LINK + 'username = "guest"\npassword = "hunter2"', {"PORT": far.port("amqp")})
    near.await_link("far", "down")
    assert "ACCESS_REFUSED" in near.link("far")["last_error"]["text"]
    assert "hunter2" not in near.log()


@pytest.mark.parametrize("kind", ["corelane", "rabbitmq"])
def test_a_certificate_alone_logs_in(kind, request, certificates, routers):
    if kind == "rabbitmq":
        far = request.getfixturevalue("rabbitmq")
    else:
        far = routers("[tls]\ncert_login = true", tls=certificates)
        far.api.put("users", CERTIFIED_USER, password=unique(), tags="")
        far.api.permit(CERTIFIED_USER, "/", (".*", ".*", ".*"))
    consumer = Consumer(far.channel(), far.amqp.queue(name="there"))
    link = """
        [link.far]
        url = "amqps://localhost:PORT"
        tls = { ca = "DIR/ca.pem", cert = "DIR/client.pem", key = "DIR/client.key" }
    """
    near = routers(link + PUSH, {"PORT": far.port("amqps"), "DIR": certificates})
    near.api.put("users", CERTIFIED_USER, password="secret", tags="")
    near.api.permit(CERTIFIED_USER, "/", (".*", ".*", ".*"))
    # The remote takes this only from the user that it names.
    channel = near.channel(user=CERTIFIED_USER, password="secret")
    enqueue(channel, near.amqp.queue(name="out"), b"signed", user_id=CERTIFIED_USER)
    assert consumer.next().props.user_id == CERTIFIED_USER


def test_a_blocked_link_says_why_and_still_drains_the_remote(rabbitmq, routers):
    there = Consumer(rabbitmq.channel(), rabbitmq.amqp.queue(name="there"))
    enqueue(rabbitmq.channel(), rabbitmq.amqp.queue(name="waiting"), *numbers(5))
    near = routers(LINK + PUSH + PULL, {"PORT": rabbitmq.port("amqp")})
    channel = near.channel()
    rabbitmq.ctl("set_vm_memory_high_watermark", "0")
    try:
        enqueue(channel, near.amqp.queue(name="out"), *numbers(50))
        near.await_reason("push", "blocked")
        assert bodies(Consumer(channel, near.amqp.queue(name="in")).take(5)) == numbers(5)
    finally:
        rabbitmq.ctl("set_vm_memory_high_watermark", "0.6")
    assert bodies(there.take(50)) == numbers(50)


def test_clients_cannot_bind_or_take_from_the_queue_of_a_route(routers):
    near = routers(LINK + PUSH, {"PORT": routers(start=False).port("amqp")})
    outbox = "amq.route.push.outbox"
    enqueue(near.channel(), near.amqp.queue(name="out"), b"waits")
    eventually(lambda: near.depth(outbox) == 1, "the message to be in the outbox")
    for attempt in (
        lambda channel: channel.queue_bind(outbox, "amq.topic", "#"),
        lambda channel: channel.basic_get(outbox),
        lambda channel: Consumer(channel, outbox),
    ):
        with channel_error(403):
            attempt(near.channel())
    near.channel().queue_declare(outbox, passive=True)
    near.channel().queue_purge(outbox)
    near.api.post("queues", "/", outbox, "get", count=1, ackmode="ack_requeue_true", encoding="auto")


def test_the_cut_over_example_drains_rabbitmq_with_properties_intact(rabbitmq, routers):
    old = rabbitmq.channel()
    transient = {"headers": {"k": "v"}}
    enqueue(old, rabbitmq.amqp.queue(name="orders"), *numbers(100), **PROPERTIES)
    enqueue(old, rabbitmq.amqp.queue(name="invoices"), b"transient", **transient)
    replace = {"rabbit.example.com:5672": f"127.0.0.1:{rabbitmq.port('amqp')}", '"migration"': '"guest"'}
    router = routers(example("cut-over"), replace, env={"RABBIT_PASSWORD": "guest"})

    orders = Consumer(router.channel(), router.amqp.queue(name="orders"))
    deliveries = orders.take(100)
    assert bodies(deliveries) == numbers(100)
    assert_intact(deliveries[-1], b"99", PROPERTIES, rabbitmq)
    invoice = get(router.channel(), router.amqp.queue(name="invoices"))
    # At a route's default QoS every message is persistent.
    assert_intact(invoice, b"transient", {**transient, "delivery_mode": 2}, rabbitmq)
    assert (ready(old, "orders"), ready(old, "invoices")) == (0, 0)

"""What a remote refuses for good blocks nothing, and what it cannot take for now is not given up."""

import pytest

from rig.mqtt_link import UP, link, linked, numbers, publish_all
from support import eventually
from support.mqtt import payloads

LARGE = bytes(5000)
OTHERWISE = 'otherwise = { topic = "refused" }\n'


@pytest.mark.parametrize("version", ["3.1.1", "5"])
@pytest.mark.parametrize("kind", ["mosquitto", "corelane"])
def test_only_the_messages_that_are_too_large_are_parked(routers, mosquittos, proxies, kind, version):
    far = mosquittos("max_packet_size 1000") if kind == "mosquitto" else routers("max_message_size = 1000")
    proxy = proxies(far.port())
    proxy.cut()
    router = routers(link(proxy.port, version) + UP)
    receiver, good = far.subscriber("up/#"), numbers(200)
    publish_all(router.mqtt(), "up/a", [*good[:120], LARGE, LARGE, *good[120:]])
    proxy.resume()
    receiver.wait(lambda: good[-1] in payloads(receiver.inbox), "the last message")
    assert list(dict.fromkeys(payloads(receiver.inbox))) == good
    eventually(lambda: router.depth("amq.route.up.outbox") == 0, "an empty outbox")
    channel = router.channel()
    parked = [channel.basic_get("amq.route.up.parked")[2] for _ in range(3)]
    assert parked == [LARGE, LARGE, None]


def test_a_forbidden_message_goes_to_otherwise(routers, mosquittos, tmp_path):
    (tmp_path / "acl").write_text("pattern readwrite up/allowed\n")
    far = mosquittos(f"acl_file {tmp_path}/acl")
    router = linked(routers, link(far.port(), "5") + UP + OTHERWISE)
    here, there, sender = router.subscriber("refused"), far.subscriber("up/allowed"), router.mqtt()
    sender.publish("up/forbidden", b"no")
    sender.publish("up/allowed", b"yes")
    assert (here.next().payload, there.next().payload) == (b"no", b"yes")
    assert "not authorized" in router.route("up")["last_error"]["text"]


@pytest.mark.parametrize("version", ["3.1.1", "5"])
def test_a_full_queue_at_the_remote_delays_messages_and_parks_none(routers, version):
    far = routers()
    channel = far.channel()
    channel.queue_declare(
        "small", durable=True, arguments={"x-max-length": 5, "x-overflow": "reject-publish"}
    )
    channel.queue_bind("small", "amq.topic", "up.#")
    router = linked(routers, link(far.port(), version) + UP)
    publish_all(router.mqtt(), "up/a", numbers(12))
    router.await_route("up", "waiting")
    if version != "5":
        eventually(lambda: router.link("far")["connects"] > 5, "more closes than convict a message")
    received = set()

    def has_all():
        while body := channel.basic_get("small", auto_ack=True)[2]:
            received.add(body)
        return received == set(numbers(12))

    eventually(has_all, "every message")
    assert router.route("up")["parked"] == 0

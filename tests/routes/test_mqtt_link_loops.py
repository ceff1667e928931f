"""A message that can go round through MQTT links reaches each side exactly once."""

import pytest

from rig.mqtt_link import VERSIONS, link, linked
from support.amqp import publish
from support.mqtt import payloads

OUT = '[route.out]\nfrom = { topic = "t/#" }\nto = { link = "far" }\n'
IN = '[route.in]\nfrom = { link = "far", topic = "t/#" }\nto = { vhost = "/" }\n'


def assert_one_copy_each(*servers):
    """Each server publishes in turn. A copy that went round would come before a later turn's messages."""
    receivers = [server.subscriber("t/#") for server in servers]
    for turn, server in enumerate(servers * 3):
        sender, sent = server.mqtt(), [b"same", b"same", b"%d" % turn]
        for payload in sent:
            sender.publish("t/a", payload)
        for receiver in receivers:
            assert payloads(receiver.take(len(sent))) == sent


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("kind", ["mosquitto", "corelane"])
def test_an_echo_is_not_taken_for_a_new_message(routers, mosquittos, kind, version):
    far = mosquittos() if kind == "mosquitto" else routers()
    assert_one_copy_each(linked(routers, link(far.port(), version) + OUT + IN), far)


@pytest.mark.parametrize("version", ["3.1.1", "5"])
def test_two_routers_share_topics_through_mosquitto(routers, mosquittos, version):
    far = mosquittos()
    one, other = (linked(routers, link(far.port(), version) + OUT + IN) for _ in range(2))
    assert_one_copy_each(one, other, far)


def test_a_message_that_never_reached_the_remote_leaves_no_echo_to_wait_for(routers, mosquittos, proxies):
    far = mosquittos()
    proxy = proxies(far.port())
    near = linked(routers, link(proxy.port, extra='keepalive = "1s"') + OUT + IN)
    here, there = near.subscriber("t/#"), far.subscriber("t/#")
    proxy.stall()
    near.mqtt().publish("t/a", b"same")
    near.await_link("far", "down")
    proxy.cut()
    proxy.resume()
    assert there.next().payload == b"same"
    for payload in (b"same", b"marker"):
        there.publish("t/a", payload)
    assert payloads(here.take(2)) == [b"same", b"same"]
    assert here.next().payload == b"marker"


def linked_to_each_other(routers, version, routes):
    pair = routers(start=False), routers(start=False)
    for router, other in (pair, pair[::-1]):
        router.configure(link(other.port(), version) + routes)
        router.start()
    for router in pair:
        router.await_link("far", "up")
    return pair


@pytest.mark.parametrize("version", ["3.1.1", "5"])
@pytest.mark.parametrize("routes", [OUT, IN], ids=["out", "in"])
def test_two_routers_that_link_to_each_other(routers, version, routes):
    assert_one_copy_each(*linked_to_each_other(routers, version, routes))


def test_an_amqp_message_that_leaves_through_a_filter_with_a_dot_does_not_come_back(routers):
    one, other = linked_to_each_other(routers, "5", OUT.replace("t/#", "v1.0/#"))
    here, there = one.subscriber("v1.0/#"), other.subscriber("v1.0/#")
    publish(one.channel(), "amq.topic", "v1.0.a", b"first")
    assert there.next().topic == "v1.0/a"
    other.mqtt().publish("v1.0/a", b"marker")
    assert payloads(here.take(2)) == [b"first", b"marker"]


@pytest.mark.parametrize("version", ["3.1.1", "5"])
def test_a_message_that_is_both_pushed_and_pulled_does_not_come_back(routers, version):
    one, other = linked_to_each_other(routers, version, OUT + IN)
    here, there, sender = one.subscriber("t/#"), other.subscriber("t/#"), one.mqtt()
    sender.publish("t/a", b"first")
    assert payloads(there.take(2)) == [b"first"] * 2
    other.mqtt().publish("t/a", b"marker")
    assert payloads(here.take(3)) == [b"first", b"marker", b"marker"]


def test_what_a_kept_session_held_comes_with_its_trail(routers, proxies):
    one, other = routers(start=False), routers(start=False)
    proxy = proxies(other.port())
    one.configure(link(proxy.port) + IN)
    other.configure(link(one.port()) + IN)
    for router in (other, one):
        router.start()
    for router in (other, one):
        router.await_link("far", "up")
    here, there = one.subscriber("t/#"), other.subscriber("t/#")
    proxy.cut()
    one.mqtt().publish("t/a", b"first")
    assert there.next().payload == b"first"
    other.mqtt().publish("t/a", b"marker")
    proxy.resume()
    assert payloads(here.take(2)) == [b"first", b"marker"]

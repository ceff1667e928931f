"""The other tests are only as good as the rig: it must notice a loss, and cause the faults it claims to."""

import pytest

from rig.load import Load, assert_complete_and_ordered
from support.amqp import Consumer
from support.mqtt import MqttClient


def test_the_check_allows_repeats_but_no_loss_or_overtaking():
    assert_complete_and_ordered([0, 1, 3], [0, 1, 0, 1, 2, 3])
    with pytest.raises(AssertionError, match="lost"):
        assert_complete_and_ordered([0, 1, 2], [0, 2])
    with pytest.raises(AssertionError, match="out of order"):
        assert_complete_and_ordered([0, 1, 2], [0, 2, 1])


@pytest.mark.parametrize("protocol", ["mqtt", "amqp"])
def test_a_load_goes_on_after_the_router_is_killed(routers, protocol):
    router = routers()
    router.amqp.queue(name="all", bind=("amq.topic", "#"))
    with Load.mqtt(router, "a") if protocol == "mqtt" else Load.amqp(router, "amq.topic", "a") as load:
        load.advance(10)
        router.kill()
        router.start()
        load.advance(10)
    load.assert_delivered(Consumer(router.channel(), "all", auto_ack=True))


def test_a_reload_says_whether_the_file_was_taken(routers):
    router = routers()
    assert router.reload('log_level = "LEVEL"', {"LEVEL": "debug"})
    assert not router.reload("no_such_setting = 1")


def test_mosquitto_keeps_a_retained_message_over_a_restart(mosquittos):
    broker = mosquittos(persistence=True)
    broker.mqtt().publish("a", b"kept", retain=True)
    broker.restart()
    assert broker.subscriber("a").next().payload == b"kept"


def test_the_proxy_stalls_resumes_and_cuts(routers, proxies):
    router = routers()
    proxy = proxies(router.port())
    far, near = MqttClient("far", port_of=lambda _: proxy.port), router.subscriber("a")

    proxy.stall()
    far.paho.publish("a", b"held")
    assert near.drain() == []
    proxy.resume()
    assert near.next().payload == b"held"

    proxy.cut()
    far.await_close()
    proxy.resume()
    MqttClient("far", port_of=lambda _: proxy.port).disconnect()

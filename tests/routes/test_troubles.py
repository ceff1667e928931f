"""The troubles that the pulse reports about links, routes and the disk."""

from rig.mqtt_link import UP, link
from support import eventually
from support.amqp import enqueue


def troubles_with(router, kind):
    """By kind, once there is one of this kind."""

    def probe():
        troubles = {trouble["kind"]: trouble for trouble in router.api.get("corelane", "pulse")["troubles"]}
        return kind in troubles and troubles

    return eventually(probe, f"the trouble {kind}")


def names(trouble):
    return [(subject["kind"], subject["name"]) for subject in trouble["subjects"]]


def test_a_link_that_is_down_and_then_what_its_route_has_parked(routers, proxies):
    proxy = proxies(routers("max_message_size = 1000").port())
    proxy.cut()
    router = routers(link(proxy.port, "5") + UP)
    router.mqtt().publish("up/a", bytes(5000))
    router.await_link("far", "down")

    troubles = troubles_with(router, "link_down")
    assert list(troubles) == ["link_down", "route_waiting"]
    assert (names(troubles["link_down"]), names(troubles["route_waiting"])) == (
        [("link", "far")],
        [("route", "up")],
    )
    assert "1 message waiting for it: " in troubles["link_down"]["text"]

    proxy.resume()
    troubles = troubles_with(router, "parked")
    assert names(troubles["parked"]) == [("route", "up"), ("queue", "amq.route.up.parked")]
    eventually(lambda: "link_down" not in troubles_with(router, "parked"), "the link to be no trouble")


def test_a_held_publisher_and_the_backlog_that_fills_the_disk_are_named(routers):
    router = routers(flags=["--disk-limit", "32MiB"])
    router.amqp.queue(name="hoard", bind=("amq.topic", "flood"))
    enqueue(router.channel(), router.amqp.queue(name="small"), b"1")
    gateway = router.mqtt()

    def is_held():
        return router.api.get("corelane", "pulse")["held_publishers"]

    # One at a time, since a burst can go past the point of being held to that of being refused.
    while not is_held():
        sent = gateway.paho.publish("flood", bytes(256 << 10), qos=1)
        gateway.wait(
            lambda sent=sent: sent.is_published() or is_held(), "a PUBACK, or the gateway to be held"
        )

    troubles = troubles_with(router, "held_publishers")
    connection = router.api.get("corelane", "sessions", "/", gateway.client_id)["connection"]
    assert names(troubles["held_publishers"]) == [("queue", "hoard"), ("connection", connection)]
    assert '"hoard"' in troubles["disk"]["text"] and "32.0 MiB" in troubles["disk"]["text"]

    router.api.delete("queues", "/", "hoard")
    gateway.wait(lambda: not is_held(), "the gateway to go on")

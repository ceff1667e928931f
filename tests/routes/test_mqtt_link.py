"""MQTT links against Mosquitto and a second router: transports, sessions, the remote's limits and faults."""

import socket

import pytest

from rig.load import Load
from rig.mqtt_link import DOWN, UP, VERSIONS, link, linked, numbers, publish_all
from support import HOST, eventually
from support.mqtt import payloads, topics


def assert_both_ways(router, far, qos=1):
    here, there = router.subscriber("down/#", qos), far.subscriber("up/#", qos)
    sent = numbers(40) + [bytes(300_000)]
    publish_all(router.mqtt(), "up/a", sent, qos)
    publish_all(far.mqtt(), "down/a", sent, qos)
    for receiver in (here, there):
        received = receiver.take(len(sent))
        assert payloads(received) == sent
        assert {message.qos for message in received} == {qos}


def at_qos(qos):
    return (UP + DOWN).replace(" }", f", qos = {qos} }}")


def tls_lines(certificates):
    files = {"certfile": "server.pem", "keyfile": "server.key", "cafile": "ca.pem"}
    return "".join(f"{key} {certificates / name}\n" for key, name in files.items())


@pytest.fixture(params=["mosquitto", "corelane"])
def far(request, mosquittos, routers):
    return mosquittos(persistence=True) if request.param == "mosquitto" else routers()


@pytest.mark.parametrize("version", VERSIONS)
def test_messages_pass_both_ways_at_every_qos(routers, far, version):
    for qos in (0, 1, 2):
        router = linked(routers, link(far.port(), version) + at_qos(qos))
        assert_both_ways(router, far, qos)
        router.stop()


@pytest.mark.parametrize(
    ("scheme", "version"), [("mqtts", "5"), ("ws", "3.1"), ("ws", "5"), ("wss", "3.1.1")]
)
def test_each_transport_reaches_mosquitto(routers, mosquittos, certificates, scheme, version):
    lines = "protocol websockets\n" if scheme.startswith("ws") else ""
    tls = ""
    if scheme != "ws":
        lines += tls_lines(certificates)
        tls = f'tls = {{ ca = "{certificates}/ca.pem" }}'
    far = mosquittos(listeners={scheme: lines})
    assert_both_ways(linked(routers, link(far.port(scheme), version, tls, scheme) + UP + DOWN), far)


@pytest.mark.parametrize("scheme", ["mqtts", "wss"])
def test_each_transport_reaches_a_router(routers, certificates, scheme):
    far = routers(tls=certificates)
    tls = f'tls = {{ ca = "{certificates}/ca.pem" }}'
    assert_both_ways(linked(routers, link(far.port(scheme), "5", tls, scheme) + UP + DOWN), far)


def test_certificates_are_checked_on_both_sides(routers, mosquittos, certificates):
    far = mosquittos(listeners={"tls": tls_lines(certificates) + "require_certificate true"})
    ca = f'ca = "{certificates}/ca.pem"'
    identity = f'cert = "{certificates}/client.pem", key = "{certificates}/client.key"'

    def router_with(tls, **options):
        return routers(link(far.port("tls"), extra=f"tls = {{ {tls} }}", scheme="mqtts") + UP, **options)

    for tls in (identity, ca, f'{ca}, {identity}, server_name = "another.test"'):
        router = router_with(tls)
        router.await_link("far", "down")
        assert router.link("far")["connects"] == 0
    router_with(f'{ca}, {identity}, server_name = "localhost"').await_link("far", "up")
    router_with(identity, env={"SSL_CERT_FILE": f"{certificates}/ca.pem"}).await_link("far", "up")
    unchecked = router_with(f"{identity}, verify = false")
    unchecked.await_link("far", "up")
    assert "verify = false" in unchecked.log()


def test_a_refused_login_says_what_to_check(routers):
    far = routers()
    router = routers(link(far.port(), extra='username = "nobody"\npassword = "hush-hush"') + UP)
    router.await_link("far", "down")
    assert "`password`" in router.link("far")["last_error"]["text"]
    assert "hush-hush" not in router.log()


def test_properties_and_the_retain_flag_pass_and_the_trail_stays_hidden(routers, far):
    router = linked(routers, link(far.port(), "5") + UP + DOWN)
    properties = {
        "ContentType": "text/x",
        "CorrelationData": b"\0",
        "ResponseTopic": "re",
        "UserProperty": [("a", "b")],
    }
    for source, sink, topic in ((router, far, "up/a"), (far, router, "down/a")):
        receiver = sink.subscriber(topic, version="5")
        source.mqtt(version="5").publish(topic, b"x", retain=True, MessageExpiryInterval=900, **properties)
        received = receiver.next().properties
        if sink is not router:
            received.UserProperty[:] = received.UserProperty[:1]
        assert {name: getattr(received, name) for name in properties} == properties
        assert 0 < received.MessageExpiryInterval <= 900
        assert sink.subscriber(topic).next().retain


@pytest.mark.parametrize("version", VERSIONS)
def test_the_remote_holds_messages_while_the_router_is_away(routers, far, version):
    router = linked(routers, link(far.port(), version) + DOWN)
    router.subscriber("down/#", client_id="kept", clean=False).disconnect()
    router.stop()
    publish_all(far.mqtt(), "down/a", numbers(30))
    router.start()
    assert payloads(router.mqtt("kept", clean=False).take(30)) == numbers(30)


@pytest.mark.parametrize("version", VERSIONS)
def test_it_subscribes_again_when_the_session_is_gone(routers, mosquittos, version):
    far = mosquittos()
    router = linked(routers, link(far.port(), version) + UP + DOWN)
    far.restart()
    eventually(lambda: router.link("far")["connects"] == 2, "the second connection")
    assert_both_ways(router, far)


@pytest.mark.parametrize("version", ["3.1.1", "5"])
def test_a_reconnect_replays_no_retained_message(routers, far, proxies, version):
    proxy = proxies(far.port())
    router = linked(routers, link(proxy.port, version) + DOWN)
    receiver, sender = router.subscriber("down/#"), far.mqtt()
    sender.publish("down/state", b"old", qos=0, retain=True)
    assert receiver.next().payload == b"old"
    proxy.cut()
    proxy.resume()
    eventually(lambda: router.link("far")["connects"] == 2, "the second connection")
    sender.publish("down/marker")
    assert receiver.next().topic == "down/marker"


@pytest.mark.parametrize("version", ["3.1.1", "5"])
def test_overlapping_filters_give_each_route_one_copy_and_follow_a_reload(routers, far, version):
    def route(name, topic_filter):
        source = f'from = {{ link = "far", topic = "{topic_filter}" }}'
        return f'[route.{name}]\n{source}\nto = {{ topic = "got/{name}" }}\n'

    head = link(far.port(), version)
    router = linked(routers, head + route("one", "a/+/c") + route("two", "a/b/+") + route("end", "end"))
    receiver, sender = router.subscriber("got/#"), far.mqtt()

    def routes_taking(*sent):
        for topic in (*sent, "end"):
            sender.publish(topic)
        receiver.wait(lambda: "got/end" in topics(receiver.inbox), "the marker")
        return sorted(topics(receiver.take(len(receiver.inbox))[:-1]))

    assert routes_taking("a/b/c", "a/x/y") == ["got/one", "got/two"]
    assert router.reload(head + route("one", "a/+/c") + route("new", "n") + route("end", "end"))
    eventually(lambda: routes_taking("n") == ["got/new"], "the new subscription")
    assert set(routes_taking("a/b/c", "a/b/x")) == {"got/one"}
    assert router.link("far")["connects"] == 1


def test_a_refused_subscription_shows_and_holds_up_no_other(routers):
    far = routers("max_topic_levels = 3")
    deep = '[route.deep]\nfrom = { link = "far", topic = "a/b/c/d/e" }\nto = { topic = "deep" }\n'
    router = linked(routers, link(far.port()) + UP + DOWN + deep)
    router.await_route("deep", "waiting")
    assert "a/b/c/d/e" in router.route("deep")["waiting_for"]
    assert_both_ways(router, far)


@pytest.mark.parametrize(
    ("version", "limit"),
    [
        ("5", "max_qos 0"),
        ("5", "max_qos 1"),
        ("3.1.1", "max_qos 1"),
        ("5", "max_inflight_messages 2"),
        ("5", "retain_available false"),
        ("3.1.1", "max_inflight_messages 20"),
    ],
)
def test_a_backlog_obeys_the_limits_of_the_remote(routers, mosquittos, proxies, version, limit):
    far = mosquittos(limit)
    proxy = proxies(far.port())
    proxy.cut()
    router = routers(link(proxy.port, version) + UP.replace('"far"', '"far", qos = 2, retain = true'))
    receiver = far.subscriber("up/#", 0)
    publish_all(router.mqtt(), "up/a", numbers(300), 2)
    proxy.resume()
    assert payloads(receiver.take(300)) == numbers(300)
    assert version != "5" or router.link("far")["connects"] == 1


def test_the_keep_alive_of_the_remote_is_obeyed(routers, mosquittos):
    far = mosquittos("max_keepalive 10\nlog_type all")
    linked(routers, link(far.port(), "5", 'keepalive = "1h"') + UP)
    far.await_log("Received PINGREQ")


def test_qos_2_ids_that_an_earlier_run_left_unreleased_swallow_nothing(routers, far):
    with socket.create_connection((HOST, far.port())) as earlier, earlier.makefile("rb") as answers:
        earlier.sendall(b"\x10\x10\0\4MQTT\4\0\0\0\0\4edge")
        assert answers.read(4) == b"\x20\2\0\0"
        for packet_id in range(1, 6):
            earlier.sendall(b"\x34\x07\0\3old\0" + bytes([packet_id]))
            assert answers.read(4) == b"\x50\2\0" + bytes([packet_id])
    assert_both_ways(linked(routers, link(far.port(), extra='client_id = "edge"') + at_qos(2)), far, 2)


def test_a_qos_2_message_that_comes_again_is_routed_once(routers, far, proxies):
    proxy = proxies(far.port())
    router = linked(routers, link(proxy.port) + at_qos(2))
    receiver, sender = router.subscriber("down/#"), far.mqtt()
    proxy.stall(replies=False)
    sender.publish("down/once", qos=2)
    assert receiver.next().topic == "down/once"
    proxy.cut()
    proxy.resume()
    sender.publish("down/marker", qos=2)
    assert receiver.next().topic == "down/marker"


@pytest.mark.parametrize(("version", "qos"), [("3.1.1", 1), ("5", 2)])
@pytest.mark.parametrize("fault", ["cut", "kill the router", "end the remote"])
def test_a_fault_under_load_loses_nothing_either_way(routers, far, proxies, fault, version, qos):
    proxy = proxies(far.port())
    router = linked(routers, link(proxy.port, version) + at_qos(qos))
    far.subscriber("up/#", client_id="there", clean=False).disconnect()
    router.subscriber("down/#", client_id="here", clean=False).disconnect()
    with Load.mqtt(router, "up/a", qos) as up, Load.mqtt(far, "down/a", qos) as down:
        for _ in range(2):
            up.advance(30)
            down.advance(30)
            if fault == "cut":
                proxy.cut()
                up.advance(30)
                proxy.resume()
            elif fault == "kill the router":
                router.kill()
                down.advance(30)
                router.start()
            else:
                # A Mosquitto that is killed loses what it has acknowledged.
                far.stop() if hasattr(far, "persistence") else far.kill()
                up.advance(30)
                far.start()
            router.await_link("far", "up")
        up.advance(30)
    up.assert_delivered(far.mqtt("there", clean=False))
    down.assert_delivered(router.mqtt("here", clean=False))
    assert router.route("up")["parked"] == 0


# P4
@pytest.mark.parametrize("keepalive", ["1s", "60s"])
def test_a_stall_in_the_middle_of_a_backlog_ends_with_no_new_traffic(routers, far, proxies, keepalive):
    proxy = proxies(far.port())
    router = linked(routers, link(proxy.port, extra=f'keepalive = "{keepalive}"') + UP)
    receiver, sent = far.subscriber("up/#"), numbers(3000)
    # The first messages arrive, and their acknowledgements do not.
    proxy.stall(requests=False)
    publish_all(router.mqtt(), "up/a", sent)
    if keepalive == "1s":
        router.await_log("the keep-alive ran out")
    proxy.resume()
    receiver.wait(lambda: receiver.inbox and receiver.inbox[-1].payload == sent[-1], "the last message")
    assert list(dict.fromkeys(payloads(receiver.inbox))) == sent
    assert router.route("up")["parked"] == 0


def test_on_a_full_disk_the_link_drops_qos_0_and_reads_on(routers, mosquittos):
    far = mosquittos()
    router = routers(link(far.port()) + DOWN, flags=["--disk-limit", "16MiB"])
    hoard = router.amqp.queue(name="hoard", bind=("amq.topic", "down.a"))
    router.await_link("far", "up")
    flooder = far.mqtt()

    def flood():
        publish_all(flooder, "down/a", [bytes(500_000)] * 4, 0)
        return router.cli_json("status")["drops"].get("no_room")

    eventually(flood, "QoS 0 to be dropped")
    router.await_log("drops QoS 0")
    listener = router.subscriber("down/kept")
    flooder.publish("down/kept", b"QoS 1")
    router.channel().queue_delete(hoard)
    assert listener.next().payload == b"QoS 1"


def test_a_burst_of_qos_0_loses_nothing(routers, mosquittos):
    far = mosquittos()
    router = linked(routers, link(far.port()) + DOWN)
    queue = router.amqp.queue(bind=("amq.topic", "down.a"))
    publish_all(far.mqtt(), "down/a", [bytes(200_000)] * 200, 0)
    eventually(lambda: router.depth(queue) == 200, "the whole burst")

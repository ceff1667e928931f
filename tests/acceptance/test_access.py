"""Rights on live connections, whose session is whose, and policies that take effect."""

import base64
import contextlib
import os
import select
import socket
import struct

import pika
import pytest
from pika.exceptions import ConnectionClosedByBroker, NackError, UnroutableError

from support import HOST, eventually, port, pump_until, tls_context, unique
from support.amqp import Consumer, await_ready, bodies, channel_error, drain, enqueue, get, publish
from support.management import EVERYTHING
from support.mqtt import BAD_CREDENTIALS, NOT_AUTHORIZED, Disconnected, Refused, payloads

pytestmark = pytest.mark.http
KEPT = {"version": "5", "clean": False, "SessionExpiryInterval": 300}


def confine(api, user, write, read):
    api.put("topic-permissions", "/", user, exchange="amq.topic", write=write, read=read)


def refusal(connect):
    with pytest.raises(Refused) as refused:
        connect()
    return refused.value.code


def expect_eviction(consumer):
    with pytest.raises(ConnectionClosedByBroker) as closed:
        pump_until(consumer.pump, lambda: False, "the connection to be closed")
    assert closed.value.reply_code == 320


@pytest.fixture
def policy(api):
    def lay(pattern, definition, **fields):
        name = unique("policy-")
        api.delete_afterwards("policies", "/", name)
        api.put("policies", "/", name, pattern=pattern, definition=definition, **fields)
        return name

    return lay


def test_one_user_cannot_have_anothers_session_until_an_operator_frees_it(api, mqtt, root):
    owner, stranger = api.user()._asdict(), api.user()._asdict()
    device = mqtt(**KEPT, **owner)
    device.subscribe(root)
    for clean in (True, False):
        assert refusal(lambda clean=clean: mqtt(device.client_id, clean=clean, **stranger)) == NOT_AUTHORIZED
    mqtt().publish(root, b"still mine")
    assert device.next().payload == b"still mine"
    api.delete("corelane", "sessions", "/", device.client_id)
    device.await_close()
    assert not mqtt(device.client_id, **KEPT, **stranger).session_present


def test_a_changed_password_is_not_remembered(api, mqtt):
    login = api.user()
    mqtt(**login._asdict())
    api.put("users", login.user, password="another one", tags="")
    assert refusal(lambda: mqtt(**login._asdict())) == BAD_CREDENTIALS
    mqtt(user=login.user, password="another one")


def test_deleting_a_user_closes_its_connections_and_silences_its_will(amqp, api, mqtt, root):
    login, watcher = api.user(), mqtt()
    watcher.subscribe(root)
    device = mqtt(version="5", will=(root, b"last words"), **login._asdict())
    worker = Consumer(amqp.channel(*login), amqp.queue())
    api.delete("users", login.user)
    assert device.await_close() == NOT_AUTHORIZED
    expect_eviction(worker)
    assert watcher.drain() == []


def test_a_revoked_right_takes_effect_on_an_open_amqp_connection(amqp, api):
    login, queue = api.user(), amqp.queue()
    publisher, worker = amqp.channel(*login), Consumer(amqp.channel(*login), queue)
    enqueue(publisher, queue, b"allowed")
    api.permit(login.user, "/", (".*", "", "^elsewhere$"))
    expect_eviction(worker)
    with channel_error(403):
        enqueue(publisher, queue, b"forbidden")


def test_an_absent_session_loses_only_the_subscriptions_that_are_revoked(api, mqtt, root):
    login = api.user()
    device = mqtt(**KEPT, **login._asdict())
    device.subscribe(f"{root}/open")
    device.subscribe(f"{root}/secret")
    device.disconnect()
    confine(api, login.user, ".*", rf"^({root}\.open$|marker)")
    for level in ("secret", "open"):
        mqtt().publish(f"{root}/{level}", level)
    assert payloads(mqtt(device.client_id, **KEPT, **login._asdict()).drain()) == [b"open"]


@pytest.mark.parametrize("tail", ["", "[a-z]+$"], ids=["prefix", "regex"])
def test_topic_permissions_cover_publishes_wills_and_retained_messages(api, mqtt, root, tail):
    login, own = api.user(), rf"^{root}\.{{client_id}}\.{tail}"
    confine(api, login.user, own, own)
    mqtt().publish(f"{root}/neighbour/state", b"private", retain=True)
    will = (f"{root}/neighbour/state", b"forged")
    assert refusal(lambda: mqtt(will=will, **login._asdict())) == NOT_AUTHORIZED
    device = mqtt(version="5", **login._asdict())
    for topic_filter in (f"{root}/#", f"{root}/+/state", f"$share/g/{root}/neighbour/state"):
        assert device.subscribe(topic_filter) == NOT_AUTHORIZED
    device.publish(f"{root}/{device.client_id}/state")
    with pytest.raises(Disconnected):
        device.publish(f"{root}/neighbour/state")
    assert (device.disconnect_reason, device.inbox) == (NOT_AUTHORIZED, [])


@pytest.mark.parametrize("client_id", ["*", "+", "#", ".*", "{username}"])
def test_a_client_id_is_text_in_a_topic_permission(api, mqtt, root, client_id):
    login, own = api.user(), rf"^{root}\.{{client_id}}\."
    confine(api, login.user, own, own)
    device = mqtt(client_id, version="5", **login._asdict())
    for level in ("+", "neighbour", login.user):
        assert device.subscribe(f"{root}/{level}/state") == NOT_AUTHORIZED
    device.disconnect()


def test_amqp_cannot_get_round_a_topic_permission(amqp, api, root):
    login, queue = api.user(), amqp.queue()
    confine(api, login.user, rf"^{root}\.mine", rf"^{root}\.mine")
    publish(amqp.channel(*login), "amq.topic", f"{root}.mine")
    for header in ("CC", "BCC"):
        with channel_error(403):
            publish(amqp.channel(*login), "amq.topic", f"{root}.mine", headers={header: [f"{root}.theirs"]})
    with channel_error(403):
        amqp.channel(*login).queue_bind(queue, "amq.topic", f"{root}.#", {"x-replay-retained": True})


def test_a_topic_permission_means_nothing_on_an_exchange_of_another_type(amqp, api):
    login, exchange, queue = api.user(), amqp.exchange("direct"), amqp.queue()
    api.put("topic-permissions", "/", login.user, exchange=exchange, write="^mine", read="^mine")
    channel = amqp.channel(*login)
    channel.queue_bind(queue, exchange, "theirs")
    publish(channel, exchange, "theirs", b"routed")
    assert get(channel, queue).body == b"routed"


def test_a_transaction_cannot_carry_a_publish_past_a_revocation(amqp, api, ch):
    login, queue = api.user(), amqp.queue()
    channel = amqp.channel(*login, confirm=False)
    channel.tx_select()
    enqueue(channel, queue, b"too late")
    channel.queue_declare(queue, passive=True)
    api.permit(login.user, "/", (".*", "", ".*"))
    with channel_error(406):
        channel.tx_commit()
    assert drain(ch, queue) == []


def test_a_session_is_not_resumed_by_a_user_who_may_no_longer_read_its_backlog(api, ch, mqtt, root):
    login = api.user()
    device = mqtt(**KEPT, **login._asdict())
    device.subscribe(root)
    device.disconnect()
    queue = f"mqtt-subscription-{device.client_id}qos1"
    eventually(lambda: not ch.queue_declare(queue, passive=True).method.consumer_count, "the client to leave")
    mqtt().publish(root, b"secret")
    api.permit(login.user, "/", (".*", ".*", ""))
    assert refusal(lambda: mqtt(device.client_id, **KEPT, **login._asdict())) == NOT_AUTHORIZED
    assert not mqtt(device.client_id, **login._asdict()).session_present


def test_drop_examples_keep_to_the_callers_topic_permission(api, mqtt, root):
    vhost = api.vhost()
    login = api.user(vhost, tags="management")
    device = mqtt(user=f"{vhost}:{login.user}", password=login.password)

    def topics():
        drops = api.request("GET", "corelane", "drops", auth=tuple(login)).json()
        return [example["topic"] for entry in drops for example in entry["examples"]]

    eventually(lambda: (device.publish(root), root in topics())[1], "the drop to be sampled")
    api.put("topic-permissions", vhost, login.user, exchange="amq.topic", write=".*", read="^elsewhere")
    assert topics() == []


def send_connect(user, password):
    fields = [unique("c").encode(), user.encode(), password.encode()]
    body = b"\0\4MQTT\4\xc2\0\0" + b"".join(struct.pack("!H", len(field)) + field for field in fields)
    link = socket.create_connection((HOST, port("MQTT_PORT")))
    link.sendall(bytes([0x10, len(body)]) + body)
    return link


def test_wrong_passwords_for_one_user_do_not_hold_up_another(api, mqtt):
    mistaken, honest = api.user(), api.user()
    with contextlib.ExitStack() as stack:
        links = [stack.enter_context(send_connect(mistaken.user, f"wrong-{n}")) for n in range(60)]
        eventually(lambda: select.select(links, [], [], 0)[0], "the first refusal")
        mqtt(**honest._asdict())
        assert len(select.select(links, [], [], 0)[0]) < len(links) * 3 // 4


def test_large_uploads_take_turns(api):
    credentials = base64.b64encode(":".join(api.user(tags="management")).encode()).decode()
    head = (
        "POST /api/exchanges/%2F/amq.topic/publish HTTP/1.1\r\nHost: localhost\r\n"
        f"Authorization: Basic {credentials}\r\nContent-Length: 20000000\r\nExpect: 100-continue\r\n\r\n"
    )
    with contextlib.ExitStack() as stack:
        links = [stack.enter_context(socket.create_connection((HOST, port("HTTP_PORT")))) for _ in range(8)]
        for link in links:
            link.sendall(head.encode())
        eventually(lambda: len(select.select(links, [], [], 0)[0]) >= 4, "four uploads to be invited")
        api.get("whoami")
        invited = select.select(links, [], [], 0)[0]
        assert len(invited) == 4
        for link in invited:
            links.remove(link)
            link.close()
        eventually(lambda: len(select.select(links, [], [], 0)[0]) == 4, "the others to be invited")


def test_deleting_a_virtual_host_takes_everything_in_it(amqp, api, mqtt, root):
    vhost = api.vhost()
    login = api.user(vhost)
    backend = amqp.channel(*login, vhost)
    backend.queue_declare("jobs", durable=True)
    as_device = {"user": f"{vhost}:{login.user}", "password": login.password}
    device = mqtt(**KEPT, **as_device)
    device.publish(root, b"old", retain=True)
    worker = Consumer(backend, "jobs")
    api.delete("vhosts", vhost)
    device.await_close()
    expect_eviction(worker)

    api.put("vhosts", vhost)
    assert refusal(lambda: mqtt(**as_device)) == NOT_AUTHORIZED
    api.permit(login.user, vhost, EVERYTHING)
    device = mqtt(device.client_id, **KEPT, **as_device)
    device.subscribe(root)
    assert (device.session_present, device.drain()) == (False, [])
    with channel_error(404):
        amqp.channel(*login, vhost).queue_declare("jobs", passive=True)


def test_a_client_logs_in_as_the_common_name_of_its_certificate(amqp, api, mqtt, root):
    if not os.environ.get("CERTIFICATE_LOGIN"):
        pytest.skip("CERTIFICATE_LOGIN is not set")
    by_certificate = {"scheme": "mqtts", "user": None, "password": None, "version": "5"}
    refusal(lambda: mqtt(**by_certificate))
    api.delete_afterwards("users", "client.test")
    api.put("users", "client.test", password_hash="", tags="")
    api.permit("client.test", "/", EVERYTHING)
    confine(api, "client.test", ".*", rf"^{root}\.{{username}}$")
    device = mqtt(**by_certificate)
    assert [device.subscribe(f"{root}/{name}") for name in ("client.test", "guest")] == [1, NOT_AUTHORIZED]
    external = pika.ConnectionParameters(
        HOST,
        port("AMQPS_PORT"),
        credentials=pika.credentials.ExternalCredentials(),
        ssl_options=pika.SSLOptions(tls_context(), HOST),
    )
    channel, queue = amqp.connect_with(external).channel(), amqp.queue()
    enqueue(channel, queue, b"signed", user_id="client.test")
    assert get(channel, queue).props.user_id == "client.test"


def test_a_policy_limits_a_queue_that_exists_until_it_is_deleted(amqp, api, ch, policy):
    queue, dead = amqp.queue(), amqp.queue()
    enqueue(ch, queue, b"1", b"2", b"3")
    name = policy(
        f"^{queue}$", {"max-length": 2, "dead-letter-exchange": "", "dead-letter-routing-key": dead}
    )
    assert get(ch, dead).body == b"1"
    api.delete("policies", "/", name)
    enqueue(ch, queue, b"4")
    assert bodies(drain(ch, queue)) == [b"2", b"3", b"4"]


def test_the_policy_with_the_highest_priority_and_the_lower_limit_hold(amqp, ch, policy):
    name = unique("q-")
    policy(f"^{name}$", {"max-length": 1}, priority=1)
    policy(f"^{name}$", {"max-length": 3, "overflow": "reject-publish"}, priority=2)
    queue = amqp.queue({"x-max-length": 2}, name=name)
    enqueue(ch, queue, b"1", b"2")
    with pytest.raises(NackError):
        enqueue(ch, queue, b"3")


def test_a_policy_limits_an_mqtt_session(ch, mqtt, policy, root):
    device = mqtt(**KEPT)
    device.subscribe(root)
    device.disconnect()
    queue = f"mqtt-subscription-{device.client_id}qos1"
    eventually(lambda: not ch.queue_declare(queue, passive=True).method.consumer_count, "the client to leave")
    policy(f"^{queue}$", {"max-length": 1})
    for body in (b"old", b"new"):
        mqtt().publish(root, body)
    await_ready(ch, queue, 1)
    assert payloads(mqtt(device.client_id, **KEPT).drain()) == [b"new"]


def test_a_policy_gives_an_exchange_an_alternate(amqp, ch, policy):
    exchange, alternate = amqp.exchange("direct"), amqp.exchange("fanout")
    rest = amqp.queue(bind=(alternate, ""))
    with pytest.raises(UnroutableError):
        publish(ch, exchange, "unknown", mandatory=True)
    policy(f"^{exchange}$", {"alternate-exchange": alternate}, **{"apply-to": "exchanges"})
    publish(ch, exchange, "unknown", b"caught", mandatory=True)
    assert get(ch, rest).body == b"caught"


def test_amqp_cannot_publish_to_the_routers_own_topics(api, ch, mqtt, root):
    watcher, topic = mqtt(), f"$SYS/broker/{root}"
    watcher.subscribe(topic)
    for key in (topic, topic.replace("/", ".")):
        publish(ch, "amq.topic", key, b"forged", headers={"x-mqtt-retain": True})
    watcher.subscribe(topic)
    assert watcher.drain() == []

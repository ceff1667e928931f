"""MQTT sessions, what connections are doing, and why they closed."""

import pika
import pytest

from support import ADMIN_USER, eventually, unique
from support.amqp import Consumer, crash, enqueue
from support.mqtt import Disconnected, Refused

pytestmark = pytest.mark.http


def closing(api, name, **options):
    """The latest closed connection of a client id or a user."""
    return eventually(lambda: api.get("corelane", "closed", name=name, **options), f"{name} to be listed")[0]


def test_a_session_is_shown_online_and_then_offline_with_its_backlog(api, mqtt):
    vhost = api.vhost()
    login = f"{vhost}:{ADMIN_USER}"
    panel = mqtt(unique("a/b "), "5", user=login, manual_ack=True, SessionExpiryInterval=3600)
    panel.subscribe("plant/#")
    panel.subscribe("$share/crew/jobs", 0)
    sender = mqtt(user=login)
    sender.publish("plant/1", b"1")
    panel.next()

    def session():
        return api.get("corelane", "sessions", vhost, panel.client_id)

    online = session()
    assert (online["state"], online["user"], online["in_flight"]) == ("online", ADMIN_USER, 1)
    assert (online["expiry_s"], online["expires_at"]) == (3600, None)
    filters = [{"filter": "$share/crew/jobs", "qos": 0}, {"filter": "plant/#", "qos": 1}]
    assert online["subscriptions"] == filters
    assert [api.get("queues", vhost, name)["messages"] for name in online["queues"]] == [1]
    connection = api.get("connections", online["connection"])
    assert (connection["client_id"], connection["subscriptions"]) == (panel.client_id, filters)
    assert (connection["in_flight"], connection["send_msg"], connection["recv_msg"]) == (1, 1, 0)

    panel.disconnect()
    eventually(lambda: session()["state"] == "offline", "the session to go offline")
    sender.publish("plant/2", b"2")
    (offline,) = api.get("corelane", "sessions", vhost, state="offline")
    assert (offline["backlog"], offline["connection"], offline["subscriptions"]) == (2, None, filters)
    assert offline["expires_at"] == offline["offline_since"] + 3_600_000
    page = api.get("corelane", "sessions", vhost, sort="backlog", page=1, page_size=1)
    assert (page["page_count"], page["items"][0]["client_id"]) == (2, sender.client_id)


def test_a_manager_sees_only_their_own_sessions_and_closed_connections(api, mqtt):
    vhost = api.vhost()
    manager = api.user(vhost, tags="management")
    login = f"{vhost}:{manager.user}"
    own, other = mqtt(user=login, password=manager.password), mqtt(user=f"{vhost}:{ADMIN_USER}")
    assert [each["client_id"] for each in api.get("corelane", "sessions", auth=manager)] == [own.client_id]
    assert api.request("GET", "corelane", "sessions", vhost, other.client_id, auth=manager).status_code == 404

    with pytest.raises(Refused):
        mqtt(user=manager.user, password="wrong")
    for client in (own, other):
        client.disconnect()
        closing(api, client.client_id)
    assert [each["client_id"] for each in api.get("corelane", "closed", auth=manager)] == [own.client_id]


def test_connections_are_searched_and_sorted_by_what_they_do(amqp, api, mqtt):
    vhost = api.vhost()
    busy, idle = (mqtt(unique(name), user=f"{vhost}:{ADMIN_USER}") for name in ("Busy", "Idle"))
    channel = amqp.channel(vhost=vhost, client_properties={"connection_name": "erp"})

    def found(field="client_id", **query):
        return [each[field] for each in api.get("vhosts", vhost, "connections", **query)]

    assert found(sort="client_id") == [None, busy.client_id, idle.client_id]
    assert found(search=idle.client_id.lower()) == [idle.client_id]
    assert found("protocol", search="erp") == found("protocol", protocol="amqp") == ["AMQP 0-9-1"]
    busy.publish("plant/1")
    assert found(sort="recv_msg_details.rate", sort_reverse="true")[0] == busy.client_id

    channel.queue_declare("jobs", durable=True)
    enqueue(channel, "jobs", b"1", b"2")
    Consumer(channel, "jobs", prefetch=1).next()
    (shown,) = api.get("vhosts", vhost, "connections", protocol="amqp")
    counts = [shown[field] for field in ("recv_msg", "send_msg", "in_flight", "subscription_count")]
    assert counts == [2, 1, 1, 1]


def test_queues_are_sorted_by_a_rate(amqp, api):
    vhost = api.vhost()
    channel = amqp.channel(vhost=vhost)
    for name in "abc":
        channel.queue_declare(name, durable=True)
    order = {"sort": "message_stats.publish_details.rate", "sort_reverse": "true"}
    api.get("queues", vhost, **order)
    enqueue(channel, "b", *[b"1"] * 20)
    assert api.get("queues", vhost, page=1, page_size=1, **order)["items"][0]["name"] == "b"


def test_each_way_that_an_mqtt_connection_ends_is_named(api, mqtt, mqtt_wire):
    reader = api.user(permissions=("", "", ".*"))
    polite, crashed, replaced, evicted = (mqtt() for _ in range(4))
    silent, trespasser = mqtt(keepalive=1), mqtt(user=reader.user, password=reader.password)
    polite.disconnect()
    crashed.crash()
    mqtt(replaced.client_id)
    name = api.get("corelane", "sessions", "/", evicted.client_id)["connection"]
    api.request("DELETE", "connections", name, headers={"X-Reason": "maintenance"})
    with pytest.raises(Disconnected):
        trespasser.publish("plant/valve")
    broken, broken_id = mqtt_wire(), unique("c")
    broken.open(broken_id)
    broken.publish("plant/#", b"", 1, b"\0\1")

    expected = {
        polite.client_id: ("client", "DISCONNECT"),
        crashed.client_id: ("socket_lost", "socket"),
        replaced.client_id: ("taken_over", "same client id"),
        evicted.client_id: ("operator", "maintenance"),
        trespasser.client_id: ("not_permitted", "plant/valve"),
        broken_id: ("protocol_error", "MQTT"),
        silent.client_id: ("keep_alive", "keep-alive"),
    }
    for client_id, (reason, words) in expected.items():
        closed = closing(api, client_id)
        assert (closed["protocol"], closed["vhost"], closed["reason"]) == ("mqtt", "/", reason)
        assert words in closed["text"]
        assert len(api.get("corelane", "closed", name=client_id)) == 1
    assert closing(api, silent.client_id)["duration_ms"] >= 1500


def test_each_way_that_an_amqp_connection_ends_is_named(amqp, amqp_wire, api):
    polite, crashed, evicted, broken, lost, silent = (api.user() for _ in range(6))
    amqp.connect(*polite).close()
    crash(amqp.connect(*crashed))
    amqp.connect(*evicted)
    api.delete("connections", "username", evicted.user)
    with pytest.raises(pika.exceptions.AMQPConnectionError):
        amqp.connect(*lost, vhost=unique("absent"))
    wire = amqp_wire()
    wire.log_in(*broken)
    wire.tune(frame_max=1)
    amqp.connect(*silent, heartbeat=1)

    expected = {
        polite: "client",
        crashed: "socket_lost",
        evicted: "operator",
        lost: "login_refused",
        broken: "protocol_error",
        silent: "keep_alive",
    }
    assert {login: closing(api, login.user)["reason"] for login in expected} == expected


def test_a_refused_login_is_listed_with_its_cause_and_without_its_password(amqp, api, mqtt):
    user, password = unique("nobody"), unique("secret")
    with pytest.raises(Refused):
        mqtt(user=user, password=password)
    with pytest.raises(pika.exceptions.AMQPConnectionError):
        amqp.connect(user, password)
    refused = api.get("corelane", "closed", name=user)
    assert sorted(each["protocol"] for each in refused) == ["amqp", "mqtt"]
    assert all(each["reason"] == "login_refused" and "wrong user name" in each["text"] for each in refused)
    assert password not in str(api.get("corelane", "closed"))

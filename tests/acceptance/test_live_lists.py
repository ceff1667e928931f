"""What an operator sees of connections, channels, consumers and queues."""

import pytest
from pika.exceptions import ConnectionClosedByBroker

from support import eventually, port, pump_until, unique
from support.amqp import Consumer, enqueue
from support.management import STATISTICS_PATIENCE

pytestmark = pytest.mark.http

ADMINISTRATIVE_ACTION = 0x98


def listed(api, *path, count=1):
    def probe():
        found = api.get(*path)
        return found if len(found) == count else None

    return eventually(probe, f"{count} in {path}", STATISTICS_PATIENCE)


def await_fields(api, path, **expected):
    eventually(lambda: expected.items() <= api.get(*path).items(), f"{expected}", STATISTICS_PATIENCE)
    return api.get(*path)


def test_an_amqp_client_shows_with_its_channel_and_consumer(amqp, api):
    vhost = api.vhost()
    login = api.user(vhost)
    connection = amqp.connect(*login, vhost, client_properties={"connection_name": "packer"})
    channel = connection.channel()
    channel.confirm_delivery()
    channel.queue_declare("jobs", durable=True)
    enqueue(channel, "jobs", b"1", b"2", b"3")
    Consumer(channel, "jobs", prefetch=2).take(2)

    [shown] = listed(api, "vhosts", vhost, "connections")
    assert (shown["user"], shown["protocol"]) == (login.user, "AMQP 0-9-1")
    assert shown["client_properties"]["connection_name"] == "packer"
    assert shown["name"] == f"{shown['peer_host']}:{shown['peer_port']} -> {shown['host']}:{shown['port']}"
    assert shown["port"] == port("AMQP_PORT")
    await_fields(api, ("connections", shown["name"]), channels=1, state="running", ssl=False)

    [shown_channel] = listed(api, "connections", shown["name"], "channels")
    path = ("channels", shown_channel["name"])
    await_fields(api, path, confirm=True, prefetch_count=2, consumer_count=1, messages_unacknowledged=2)

    [consumer] = listed(api, "consumers", vhost)
    assert (consumer["queue"], consumer["ack_required"]) == ({"name": "jobs", "vhost": vhost}, True)
    assert consumer["channel_details"]["connection_name"] == shown["name"]

    counts = {"messages": 3, "messages_ready": 1, "messages_unacknowledged": 2, "consumers": 1}
    queue = await_fields(api, ("queues", vhost, "jobs"), **counts)
    assert [entry["consumer_tag"] for entry in queue["consumer_details"]] == [consumer["consumer_tag"]]
    assert (queue["message_stats"]["publish"], queue["message_stats"]["deliver_get"]) == (3, 2)


def test_only_one_consumer_of_a_single_active_queue_is_active(amqp, api):
    vhost = api.vhost()
    channels = [amqp.channel(vhost=vhost) for _ in range(2)]
    for channel in channels:
        channel.queue_declare("jobs", durable=True, arguments={"x-single-active-consumer": True})
        Consumer(channel, "jobs")
    statuses = [consumer["activity_status"] for consumer in listed(api, "consumers", vhost, count=2)]
    assert sorted(statuses) == ["single_active", "waiting"]


def test_queues_are_paged_filtered_and_sorted(amqp, api):
    vhost = api.vhost()
    channel = amqp.channel(vhost=vhost)
    for name in ("c", "a", "d", "b", "other"):
        channel.queue_declare(name, durable=True)
    enqueue(channel, "d", b"1")
    await_fields(api, ("queues", vhost, "d"), messages=1)

    def page(**query):
        return api.request("GET", "queues", vhost, params=query).json()

    second = page(page=2, page_size=3, name="^[a-d]$", use_regex="true")
    assert [queue["name"] for queue in second["items"]] == ["d"]
    assert (second["total_count"], second["filtered_count"], second["page_count"]) == (5, 4, 2)
    assert page(page=1, page_size=1, sort="messages", sort_reverse="true")["items"][0]["name"] == "d"
    assert page(columns="name")[0] == {"name": "a"}


def test_an_absent_session_shows_its_backlog(api, mqtt, root):
    device = mqtt(clean=False)
    device.subscribe(root)
    device.disconnect()
    path = ("queues", "/", f"mqtt-subscription-{device.client_id}qos1")
    await_fields(api, path, consumers=0)
    mqtt().publish(root, b"order")
    await_fields(api, path, messages_ready=1, durable=True)


def test_closing_a_connection_tells_the_client_why(amqp, api):
    login = api.user()
    connection = amqp.connect(*login)
    [shown] = listed(api, "connections", "username", login.user)
    closing = api.request("DELETE", "connections", shown["name"], headers={"X-Reason": "maintenance"})
    assert closing.status_code == 204
    with pytest.raises(ConnectionClosedByBroker, match="320.*maintenance"):
        pump_until(lambda: connection.process_data_events(0.02), lambda: False, "the close")


def test_closing_a_users_connections_leaves_the_others(api, mqtt, root):
    login = api.user()
    devices, bystander = [mqtt(version="5", **login._asdict()) for _ in range(3)], mqtt()
    listed(api, "connections", "username", login.user, count=3)
    api.delete("connections", "username", login.user)
    assert [device.await_close() for device in devices] == [ADMINISTRATIVE_ACTION] * 3
    assert bystander.subscribe(root) == 1


def test_a_management_user_sees_only_their_own(amqp, api):
    vhost = api.vhost()
    login, monitor = api.user(vhost, tags="management"), api.user(permissions=None, tags="monitoring")
    amqp.channel(*login, vhost).queue_declare("own", durable=True)
    amqp.channel(vhost=vhost)
    amqp.queue()
    [foreign] = [c for c in listed(api, "vhosts", vhost, "connections", count=2) if c["user"] != login.user]

    def ask(who, *path, method="GET"):
        return api.request(method, *path, auth=tuple(who))

    assert [entry["user"] for entry in ask(login, "connections").json()] == [login.user]
    assert {entry["user"] for entry in ask(login, "channels").json()} == {login.user}
    assert [entry["name"] for entry in ask(login, "queues").json()] == ["own"]
    assert ask(login, "overview").json()["object_totals"]["queues"] == 1
    assert ask(login, "connections", foreign["name"]).status_code == 401
    assert ask(login, "nodes").status_code == 401
    assert ask(monitor, "queues").json() == []
    assert ask(monitor, "connections", foreign["name"]).status_code == 200
    assert ask(monitor, "connections", foreign["name"], method="DELETE").status_code == 401


def test_the_overview_names_the_node_and_its_listeners(api):
    overview, [node] = api.get("overview"), api.get("nodes")
    assert overview["node"] == node["name"] == api.get("nodes", node["name"])["name"]
    assert overview["cluster_name"] == api.get("cluster-name")["name"]
    assert {"amqp", "mqtt"} <= {listener["protocol"] for listener in overview["listeners"]}
    assert 0 < node["mem_used"] and not node["disk_free_alarm"]


@pytest.mark.parametrize("path", ["connections", "channels", "consumers", "nodes", "queues", "queues /"])
def test_what_does_not_exist_is_not_found(api, path):
    assert api.request("GET", *path.split(), unique()).status_code == 404

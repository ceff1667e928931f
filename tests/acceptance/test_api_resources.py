"""Declaring, listing and deleting through the HTTP API."""

import base64

import pytest

from support.amqp import bodies, drain, enqueue, get

pytestmark = pytest.mark.http


@pytest.fixture
def vhost(api):
    return api.vhost()


def status(api, method, *path, **body):
    return api.request(method, *path, json=body or None).status_code


def take(api, vhost, queue, ackmode, count=10, **options):
    return api.post(
        "queues", vhost, queue, "get", count=count, ackmode=ackmode, encoding="auto", **options
    ).json()


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("queues", {"durable": "true"}),
        ("exchanges", {"type": "topic"}),
        ("policies", {"pattern": "^a", "definition": {"max-length": 1}}),
    ],
)
def test_a_put_creates_then_repeats_and_a_delete_finds_it_once(api, vhost, kind, body):
    path = (kind, vhost, "a/b c%")
    assert [status(api, "PUT", *path, **body) for _ in range(2)] == [201, 204]
    assert api.get(*path)["name"] == "a/b c%"
    assert [status(api, method, *path) for method in ("DELETE", "DELETE", "GET")] == [204, 404, 404]


@pytest.mark.parametrize(
    ("kind", "name", "body"),
    [
        ("queues", "q", {"arguments": {"x-max-length": -1}}),
        ("queues", "q", {"durable": "perhaps"}),
        ("queues", "q" * 256, {"durable": True}),
        ("exchanges", "x", {"type": "x-delayed-message"}),
        ("policies", "p", {"pattern": "(", "definition": {"max-length": 1}}),
        ("policies", "p", {"pattern": "", "definition": {"max-lenght": 1}}),
        ("policies", "p", {"pattern": "", "definition": {"overflow": "spill"}}),
    ],
)
def test_a_bad_declaration_is_refused_and_makes_nothing(api, vhost, kind, name, body):
    before = api.get(kind, vhost)
    response = api.request("PUT", kind, vhost, name, json=body)
    assert (response.status_code, response.json()["error"], api.get(kind, vhost)) == (
        400,
        "bad_request",
        before,
    )


def test_a_policy_limits_a_queue_until_it_is_deleted(amqp, api, vhost):
    channel = amqp.channel(vhost=vhost)
    channel.queue_declare("short", durable=True)
    api.put("policies", vhost, "limit", pattern="^short$", definition={"max-length": 1})
    enqueue(channel, "short", b"1", b"2")
    assert bodies(drain(channel, "short")) == [b"2"]
    api.delete("policies", vhost, "limit")
    enqueue(channel, "short", b"3", b"4")
    assert bodies(drain(channel, "short")) == [b"3", b"4"]


def test_each_binding_between_two_ends_has_a_key_that_deletes_it(api, vhost):
    api.put("queues", vhost, "q", durable=True)
    for ends in (("e", "amq.topic", "q", "q"), ("e", "amq.topic", "e", "amq.fanout")):
        path = ("bindings", vhost, *ends)
        for key, arguments in (
            ("", {}),
            ("a.b c/#~+", {}),
            ("k", {}),
            ("k", {"n": 1}),
            ("k", {"n": [2, "x"]}),
        ):
            assert status(api, "POST", *path, routing_key=key, arguments=arguments) == 201
        listed = api.get(*path)
        assert [binding["properties_key"] for binding in listed[:3]] == ["~", "a.b+c%2F%23%7E%2B", "k"]
        for binding in listed:
            assert api.get(*path, binding["properties_key"]) == binding
            api.delete(*path, binding["properties_key"])
        assert (len(listed), api.get(*path)) == (5, [])


def test_a_message_keeps_its_properties_and_bytes(amqp, api, vhost):
    api.put("queues", vhost, "q", durable=True)
    properties = {"delivery_mode": 2, "type": "order", "timestamp": 17, "headers": {"a": [1, {"b": True}]}}
    body = bytes(range(256)) * 1000
    message = {"routing_key": "q", "payload": base64.b64encode(body).decode(), "payload_encoding": "base64"}
    assert api.post("exchanges", vhost, "amq.default", "publish", properties=properties, **message).json()[
        "routed"
    ]
    [shown] = take(api, vhost, "q", "ack_requeue_true", truncate=200)
    assert (shown["properties"], shown["payload_bytes"]) == (properties, len(body))
    assert base64.b64decode(shown["payload"]) == body[:200]
    assert get(amqp.channel(vhost=vhost), "q").body == body


def test_a_get_settles_as_its_mode_says_and_a_purge_takes_the_rest(amqp, api, vhost):
    api.put("queues", vhost, "dead", durable=True)
    arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    api.put("queues", vhost, "q", durable=True, arguments=arguments)
    channel = amqp.channel(vhost=vhost)
    enqueue(channel, "q", b"1", b"2", b"3")
    modes = ("reject_requeue_true", "ack_requeue_false", "reject_requeue_false", "ack_requeue_true")
    assert [take(api, vhost, "q", mode, count=1)[0]["payload"] for mode in modes] == ["1", "1", "2", "3"]
    assert get(channel, "dead").body == b"2"
    assert api.request("DELETE", "queues", vhost, "q", params={"if-empty": "true"}).status_code == 400
    api.delete("queues", vhost, "q", "contents")
    assert take(api, vhost, "q", "ack_requeue_true") == []


def test_a_list_is_filtered_sorted_paged_and_cut_to_columns(api, vhost):
    for name in ("x.a", "x.b", "x.c"):
        api.put("exchanges", vhost, name, type="topic")
    query = {"name": r"^X\.", "use_regex": "true", "sort": "name", "sort_reverse": "true", "columns": "name"}
    page = api.request("GET", "exchanges", vhost, params={**query, "page": 2, "page_size": 2}).json()
    assert (page["items"], page["filtered_count"], page["page_count"]) == ([{"name": "x.a"}], 3, 2)
    for bad in ({"page": 9}, {"page": 0}, {"page": "x"}, {"page": 1, "page_size": 0}):
        assert api.request("GET", "exchanges", vhost, params=bad).status_code == 400


def test_a_user_that_is_read_and_written_back_keeps_its_password(api):
    login = api.user(permissions=None, tags="management")
    assert login.user in [user["name"] for user in api.get("users", "without-permissions")]
    api.put("users", login.user, **api.get("users", login.user) | {"tags": "monitoring, other"})
    assert api.request("GET", "whoami", auth=tuple(login)).json()["tags"] == ["monitoring", "other"]
    api.post("users", "bulk-delete", users=[login.user, "nobody"])
    assert api.request("GET", "whoami", auth=tuple(login)).status_code == 401


def test_permissions_are_listed_by_user_and_by_virtual_host_and_go_with_it(api, vhost):
    user = api.user(vhost).user
    for exchange in ("amq.topic", "other"):
        api.put("topic-permissions", vhost, user, exchange=exchange, write="^a", read="^b")
    api.delete("topic-permissions", vhost, user, "other")
    topics = [{"user": user, "vhost": vhost, "exchange": "amq.topic", "write": "^a", "read": "^b"}]
    assert (
        api.get("users", user, "topic-permissions") == api.get("vhosts", vhost, "topic-permissions") == topics
    )
    assert api.get("permissions", vhost, user) in api.get("vhosts", vhost, "permissions")
    api.delete("vhosts", vhost)
    assert api.get("users", user, "permissions") == api.get("users", user, "topic-permissions") == []

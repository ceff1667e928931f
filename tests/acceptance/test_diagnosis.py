"""corelane's own routes: explain, tap, drops, status and metrics."""

import json
import re

import pytest
import requests

from support import ADMIN_PASSWORD, ADMIN_USER, HOST, eventually, port
from support.amqp import enqueue, publish

pytestmark = pytest.mark.http


def explain(api, topic, **query):
    response = api.request("GET", "corelane", "explain", params={"topic": topic, **query})
    assert response.ok, response.text
    return response.json()


def outline(explanation):
    return [(step["depth"], step["kind"]) for step in explanation["steps"]]


def open_tap(api, topic_filter, **options):
    return api.request("GET", "corelane", "tap", params={"filter": topic_filter}, stream=True, **options)


def lines_of(response):
    return (json.loads(line) for line in response.iter_lines(chunk_size=None) if line)


def scrape(**options):
    with requests.Session() as session:
        session.trust_env = False
        return session.get(f"http://{HOST}:{port('HTTP_PORT')}/metrics", timeout=30, **options)


def test_explain_follows_subscriptions_and_bindings_through_exchanges(amqp, api, mqtt):
    vhost = api.vhost()
    channel = amqp.channel(vhost=vhost)
    channel.exchange_declare("archive", "fanout", durable=True)
    channel.exchange_bind("archive", "amq.topic", "plant.#")
    channel.exchange_bind("archive", "amq.topic", "office.#")
    channel.queue_declare("history", durable=True)
    channel.queue_bind("history", "archive")
    panel = mqtt(user=f"{vhost}:{ADMIN_USER}")
    panel.subscribe_many([("plant/+/temp", 1), ("office/#", 1)])

    explanation = explain(api, "plant/press/temp", vhost=vhost)
    assert explanation["delivered_to"] == ["history", f"mqtt-subscription-{panel.client_id}qos1"]
    assert explanation["stopped_by"] == []
    assert outline(explanation) == [
        (0, "exchange"),
        (1, "subscription"),
        (2, "session"),
        (1, "binding"),
        (2, "exchange"),
        (3, "binding"),
        (4, "queue"),
    ]
    text = " ".join(step["text"] for step in explanation["steps"])
    assert "plant/+/temp" in text and "plant.#" in text and "office" not in text
    assert [(step["subject"]["kind"], step["subject"]["name"]) for step in explanation["steps"]] == [
        ("exchange", "amq.topic"),
        ("subscription", "plant/+/temp"),
        ("session", panel.client_id),
        ("binding", "plant.#"),
        ("exchange", "archive"),
        ("binding", "history"),
        ("queue", "history"),
    ]


def test_explain_follows_an_alternate_exchange_and_leaves_a_cycle(amqp, api):
    vhost = api.vhost()
    channel = amqp.channel(vhost=vhost)
    channel.exchange_declare("spare", "fanout")
    channel.exchange_declare("orders", "direct", arguments={"alternate-exchange": "spare"})
    channel.exchange_bind("orders", "spare")
    channel.queue_declare("lost", durable=True)
    channel.queue_bind("lost", "spare")
    assert explain(api, "unknown", vhost=vhost, exchange="orders")["delivered_to"] == ["lost"]


def test_explain_names_what_would_stop_a_message(amqp, api, mqtt):
    vhost = api.vhost()
    channel = amqp.channel(vhost=vhost)
    channel.queue_declare("full", durable=True, arguments={"x-max-length": 1, "x-overflow": "reject-publish"})
    enqueue(channel, "full", b"1")
    reader = api.user(vhost, ("", "", ".*"))

    def stops(topic, **query):
        explanation = explain(api, topic, vhost=vhost, **query)
        return explanation["stopped_by"], explanation["delivered_to"]

    assert stops("nowhere") == (["unrouted"], [])
    assert stops("key", exchange="missing") == (["no_exchange"], [])
    assert stops("full", exchange="amq.default") == (["queue_full"], [])
    refusal = explain(api, "full", vhost=vhost, exchange="amq.default")["steps"][-1]
    assert (refusal["reason"], refusal["subject"]) == ("queue_full", {"kind": "queue", "name": "full"})

    panel = mqtt(user=f"{vhost}:{ADMIN_USER}", clean=False)
    panel.subscribe("alarms")
    assert stops("alarms", user=reader.user) == (["permission"], [])
    panel.disconnect()
    eventually(lambda: stops("alarms", qos=0) == (["offline"], []), "the subscriber to be absent")
    assert stops("alarms") == ([], [f"mqtt-subscription-{panel.client_id}qos1"])


def test_explain_keeps_to_the_callers_own_rights(api):
    login = api.user(tags="management")
    for query, status in (({}, 200), ({"user": ADMIN_USER}, 401), ({"vhost": api.vhost()}, 401)):
        response = api.request(
            "GET", "corelane", "explain", params={"topic": "a", **query}, auth=tuple(login)
        )
        assert response.status_code == status


@pytest.mark.parametrize(
    ("route", "query"),
    [
        ("explain", {}),
        ("explain", {"topic": "a/#"}),
        ("explain", {"topic": "a", "qos": 3}),
        ("tap", {}),
        ("tap", {"filter": "a/#/b"}),
    ],
)
def test_a_bad_question_is_refused(api, route, query):
    assert api.request("GET", "corelane", route, params=query).status_code == 400


def test_a_tap_sees_both_protocols_and_is_no_subscriber(api, ch, mqtt, root):
    with open_tap(api, f"{root}/+") as response:
        device = mqtt(version="5")
        device.publish(f"{root}/too/deep", b"unseen")
        assert device.publish(f"{root}/temp", b"21.5") == 0x10
        publish(ch, "amq.topic", f"{root}.raw", b"\xff")
        lines = lines_of(response)
        assert [next(lines), next(lines)] == [
            {"topic": f"{root}/temp", "payload": "21.5", "payload_encoding": "string", "qos": 1, "bytes": 4},
            {"topic": f"{root}/raw", "payload": "/w==", "payload_encoding": "base64", "qos": 0, "bytes": 1},
        ]


def test_a_tap_shows_only_what_its_user_may_read(api, mqtt, root):
    login, blind = api.user(tags="management"), api.user(permissions=(".*", ".*", ""), tags="management")
    readable = rf"^{root}\.(?!secret)"
    api.put("topic-permissions", "/", login.user, exchange="amq.topic", write="", read=readable)
    assert open_tap(api, f"{root}/#", auth=tuple(blind)).status_code == 401
    assert open_tap(api, "#", auth=tuple(login)).status_code == 401
    with open_tap(api, f"{root}/#", auth=tuple(login)) as response:
        device = mqtt()
        device.publish(f"{root}/secret")
        device.publish(f"{root}/open")
        lines = lines_of(response)
        assert next(lines)["topic"] == f"{root}/open"
        api.delete("users", login.user)
        assert list(lines) == []


def test_a_tap_that_is_not_read_holds_nobody_and_counts_what_it_skipped(api, mqtt, root):
    sent, seen, skipped = 1000, 0, 0
    with open_tap(api, root) as response:
        device = mqtt()
        for _ in range(sent):
            device.publish(root, b"x" * 60_000)
        lines = lines_of(response)
        while seen + skipped < sent:
            line = next(lines)
            seen, skipped = seen + ("topic" in line), skipped + line.get("skipped", 0)
    assert skipped > 0 and seen + skipped == sent


def test_drops_have_examples_for_those_who_may_see_their_virtual_host(api, mqtt, root):
    vhost = api.vhost()
    device, outsider = mqtt(user=f"{vhost}:{ADMIN_USER}"), api.user(tags="management")

    def examples(**options):
        device.publish(root)
        drops = api.request("GET", "corelane", "drops", **options).json()
        [unrouted] = [entry for entry in drops if entry["reason"] == "unrouted"]
        assert unrouted["count"] > 0
        return [example for example in unrouted["examples"] if example["topic"] == root]

    [example] = eventually(examples, "the drop to be sampled")
    assert (example["vhost"], example["destination"]) == (vhost, "amq.topic")
    assert examples(auth=tuple(outsider)) == []
    for read, count in [("^$", 0), (".*", 1)]:
        rights = {"configure": "", "write": "", "read": read}
        api.request("PUT", "permissions", vhost, outsider.user, json=rights).raise_for_status()
        assert len(examples(auth=tuple(outsider))) == count


def test_the_status_sums_up_the_router(amqp, api, ch, mqtt):
    mqtt()
    enqueue(ch, amqp.queue(), b"12345", delivery_mode=2)
    status = api.get("corelane", "status")
    assert min(status["connections"]["mqtt"], status["connections"]["amqp"], status["queues"]) >= 1
    assert status["backlog"]["bytes"] >= 5
    assert min(status["memory"]["used_bytes"], status["disk"]["used_bytes"]) > 0
    assert (status["disk"]["space"], status["held_publishers"]) == ("ample", 0)


def test_metrics_count_traffic_and_syncs(amqp, api, ch):
    def total(name):
        text = scrape(auth=(ADMIN_USER, ADMIN_PASSWORD)).text
        return sum(map(float, re.findall(rf"^corelane_{name}(?:{{.*}})? (\S+)$", text, re.MULTILINE)))

    names, queue = ("messages_published_total", "sync_duration_seconds_count"), amqp.queue()
    before = [total(name) for name in names]
    enqueue(ch, queue, b"kept", delivery_mode=2)
    assert all(total(name) > earlier for name, earlier in zip(names, before, strict=True))


def test_metrics_need_a_monitoring_login_from_elsewhere(api):
    forwarded = {"X-Forwarded-For": "203.0.113.9"}
    assert scrape().status_code == 200
    assert scrape(headers=forwarded).status_code == 401
    for tags, status in (("management", 401), ("monitoring", 200)):
        assert scrape(headers=forwarded, auth=tuple(api.user(tags=tags))).status_code == status

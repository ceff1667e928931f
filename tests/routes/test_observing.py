"""What operators see of links and routes: in the API, the metrics, `corelane status` and an export."""

import json

import pytest

from rig.ports import free_port
from support import eventually, to_json

CONFIG = """
[link.office]
url = "mqtt://gateway:in-the-url@127.0.0.1:PORT"

[route.a-sound]
from = { topic = "in" }
where = "payload.n > 0"
to = { topic = "out/${payload.id}" }

[route.paused]
enabled = false
from = { topic = "in" }
to = { topic = "never" }

[route.plant]
from = { vhost = "plant", exchange = "amq.fanout" }
to = { vhost = "plant", topic = "out" }

[route.up]
from = { topic = "up" }
to = { link = "office" }

[route.waiting]
from = { topic = "job" }
to = { queue = "jobs" }
"""
ROUTES = ["a-sound", "paused", "plant", "up", "waiting"]


@pytest.fixture
def router(routers):
    """Nothing listens at its link's address."""
    router = routers(CONFIG, {"PORT": free_port()})
    router.api.put("vhosts", "plant")
    device = router.mqtt()
    for topic in ("up", "up", "job"):
        device.publish(topic, b"")
    for payload in ({"n": 1, "id": "a"}, {"n": 0}, {"n": 0}):
        device.publish("in", to_json(payload))
    eventually(lambda: router.link("office")["last_error"], "the link to fail")
    router.await_route("plant", "running")
    router.await_route("waiting", "waiting")
    return router


def names(response):
    return [item["name"] for item in response.json()]


def test_the_api_lists_links_and_routes(router):
    (link,) = router.api.get("links")
    assert (link["name"], link["kind"], link["backlog"], link["sent"]) == ("office", "mqtt", 2, 0)
    assert link["state"] in ("down", "connecting") and "refused" in link["last_error"]["text"].lower()

    routes = {route["name"]: route for route in router.api.get("routes")}
    assert list(routes) == ROUTES
    assert [routes["a-sound"][count] for count in ("received", "delivered", "filtered")] == [3, 1, 2]
    assert routes["paused"]["state"] == "paused"
    assert {"name": "amq.route.waiting.outbox", "messages": 1} in routes["waiting"]["queues"]

    page = router.api.request("GET", "routes", params={"name": "p", "page": 1, "columns": "name"}).json()
    assert page["items"] == [{"name": "paused"}, {"name": "plant"}, {"name": "up"}]
    assert [router.api.request("GET", kind, "none").status_code for kind in ("links", "routes")] == [404, 404]


def test_each_tag_sees_its_share(router):
    def ask(login, *path, method="GET"):
        return router.api.request(method, *path, auth=login)

    manager = router.api.user("plant", tags="management")
    assert (names(ask(manager, "routes")), names(ask(manager, "links"))) == (["plant"], [])
    assert [ask(manager, *path).status_code for path in [("routes", "up"), ("links", "office")]] == [404, 404]
    assert ask(manager, "corelane", "overlay").status_code == 401

    monitor = router.api.user(permissions=None, tags="monitoring")
    assert (names(ask(monitor, "routes")), names(ask(monitor, "links"))) == (ROUTES, ["office"])
    assert ask(monitor, "corelane", "overlay").json() == {}
    assert ask(monitor, "corelane", "overlay", method="DELETE").status_code == 401

    assert ask(router.api.user(tags=""), "routes").status_code == 401


def test_metrics_have_each_link_and_route(router):
    expected = {
        'corelane_link_up{link="office"}': 0,
        'corelane_link_backlog_messages{link="office"}': 2,
        'corelane_route_received_total{route="a-sound"}': 3,
        'corelane_route_delivered_total{route="a-sound"}': 1,
        'corelane_route_filtered_total{route="a-sound"}': 2,
        'corelane_route_waiting{route="a-sound"}': 0,
        'corelane_route_waiting{route="waiting"}': 1,
        'corelane_route_backlog_messages{route="waiting"}': 1,
        'corelane_route_paused{route="paused"}': 1,
    }
    metrics = router.metrics()
    assert {name: metrics.get(name) for name in expected} == expected


def test_metrics_follow_a_link_that_comes_up(routers):
    office = routers(start=False)
    router = routers(CONFIG, {"gateway:in-the-url@127.0.0.1:PORT": office.address()})
    router.mqtt().publish("up", b"")
    office.start()

    def link_metrics():
        metrics = router.metrics()
        return [
            metrics[f'corelane_link_{name}{{link="office"}}']
            for name in ("up", "sent_total", "backlog_messages")
        ]

    eventually(lambda: link_metrics() == [1, 1, 0], "the backlog to be sent")


def test_status_puts_trouble_first_and_says_what_it_is(router):
    lines = router.cli("status").stdout.splitlines()
    first_words = [line.split()[0] for line in lines if line]
    assert first_words.index("waiting") < first_words.index("a-sound")
    assert any(line.startswith("! route waiting is waiting: ") and "jobs" in line for line in lines)
    assert any(line.startswith("! link office") and "refused" in line.lower() for line in lines)
    assert [route["name"] for route in router.cli_json("status")["routes"]] == ROUTES


def test_no_view_shows_a_password(router):
    views = [router.cli("status").stdout, router.cli("status", "--json").stdout, router.log()]
    assert not any("in-the-url" in view for view in [*views, json.dumps(router.metrics())])


def test_a_routes_queues_are_listed_but_not_exported_or_imported(router):
    queues = {queue["name"] for queue in router.api.get("queues")}
    assert {"amq.route.up.outbox", "amq.route.plant.inbox"} <= queues
    assert "amq.route" not in json.dumps(router.api.get("definitions"))

    binding = {"source": "amq.topic", "destination": "amq.route.up.outbox", "destination_type": "queue"}
    response = router.api.request("POST", "definitions", "/", json={"bindings": [binding]})
    assert response.status_code == 400 and "belongs to a route" in response.text


def test_the_overlay_is_shown_and_cleared(routers):
    config = """
    [remote_control]
    user = "guest"
    twin_topic = "twin"

    [route.r]
    from = { topic = "in" }
    to = { topic = "out" }
    """
    router = routers(config)
    router.api.put("users", "boss", password="test-only", tags="administrator")
    router.api.permit("boss", "/", (".*", ".*", ".*"))
    patch = {"route": {"r": {"enabled": False}}}
    router.mqtt(user="boss", password="test-only").publish("twin", to_json({"DeviceTwinDesired": patch}))
    router.await_route("r", "paused")
    eventually(lambda: router.cli_json("overlay", "show") == patch, "the overlay")
    assert '"enabled": false' in router.cli("status").stdout

    router.cli("overlay", "clear")
    assert router.route("r")["state"] == "running"
    assert "overlay" not in router.cli("status").stdout
    router.cli("overlay", "clear")


def test_a_refused_login_logs_only_the_start_of_a_long_name(routers):
    router = routers()
    assert router.api.request("GET", "whoami", auth=("x" * 20_000, "wrong")).status_code == 401
    router.await_log("refused an HTTP login")
    assert "x" * 255 in router.log() and "x" * 256 not in router.log()

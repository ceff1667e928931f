"""The device twin and the tasks, on local topics and through a link."""

import json

import pytest

from support import eventually
from support.mqtt import topics

FILE_ROUTE = '[route.file]\nfrom = { topic = "file/in" }\nto = { topic = "out/file" }\n'
CONTROL = """
[remote_control]
user = "remote"
twin_topic = "edge/twin"
task_request_topic = "edge/request"
task_response_topic = "edge/response"
"""
NEW_ROUTE = {"from": {"topic": "new/in"}, "to": {"topic": "out/new"}}


class Backend:
    """Whoever controls a router, as a client of the broker that has the topics."""

    def __init__(self, broker):
        self.twin = broker.subscriber("edge/twin")
        self.tasks = broker.subscriber("edge/response")

    def next(self):
        """The router's next message on the twin topic."""
        while True:
            payload = self.twin.next().payload
            if payload.startswith(b'{"D') and not payload.startswith(b'{"DeviceTwinDesired'):
                return json.loads(payload)

    def send(self, patch):
        self.twin.publish("edge/twin", json.dumps({"DeviceTwinDesired": patch}))
        return self.next()

    def accepted(self, patch):
        answer = self.send(patch)
        assert "DeviceTwinReported" in answer, answer
        return answer["DeviceTwinReported"]

    def refused(self, patch):
        return self.send(patch)["DeviceTwinError"]["message"]

    def call(self, method, **params):
        self.tasks.publish("edge/request", json.dumps({"id": "x", "method": method, "params": params}))
        answer = json.loads(self.tasks.next().payload)
        assert (answer["jsonrpc"], answer["id"]) == ("2.0", "x")
        return answer


def add_remote_user(router, write=".*", read=".*"):
    router.api.put("users", "remote", password="secret", tags="")
    router.api.permit("remote", "/", (".*", ".*", ".*"))
    router.api.put("topic-permissions", "/", "remote", exchange="amq.topic", write=write, read=read)


def outputs(router, *inputs):
    client = router.subscriber("out/#")
    for topic in inputs:
        client.publish(topic)
    return topics(client.drain())


def overlay(router):
    return router.api.get("corelane", "overlay")


@pytest.fixture
def router(routers):
    router = routers(FILE_ROUTE + CONTROL)
    add_remote_user(router)
    return router


@pytest.fixture
def linked(routers):
    """Makes a router that is controlled through another. Gives both, the backend, and the first report."""

    def make(scheme="mqtt", control="", routes=FILE_ROUTE):
        far = routers()
        login, backend = far.api.user(), Backend(far)
        link = f'[link.far]\nurl = "{scheme}://{login.user}:{login.password}@{far.address(scheme)}"\n'
        near = routers(link + routes + CONTROL + 'link = "far"\n' + control)
        add_remote_user(near)
        report = backend.next()["DeviceTwinReported"]
        assert login.password not in json.dumps(report)
        return near, far, backend, report

    return make


def test_a_patch_adds_pauses_and_deletes_routes(router):
    backend = Backend(router)
    assert backend.accepted({"route": {"new": NEW_ROUTE}})["route"]["new"] == NEW_ROUTE
    assert outputs(router, "file/in", "new/in") == ["out/file", "out/new"]
    backend.accepted({"route": {"file": {"enabled": False}}})
    assert outputs(router, "file/in", "new/in") == ["out/new"]
    assert list(backend.accepted({"route": {"file": {"enabled": True}, "new": None}})["route"]) == ["file"]
    assert outputs(router, "file/in", "new/in") == ["out/file"]


def test_the_overlay_survives_a_kill_and_a_reload_until_it_is_cleared(router):
    patch = {"route": {"new": NEW_ROUTE, "file": None}}
    Backend(router).accepted(patch)
    router.kill()
    router.start()
    assert router.reload()
    assert outputs(router, "file/in", "new/in") == ["out/new"]
    assert router.cli_json("status")["overlay"] == patch

    backend = Backend(router)
    router.cli("overlay", "clear")
    assert list(backend.next()["DeviceTwinReported"]["route"]) == ["file"]
    router.restart()
    assert outputs(router, "file/in", "new/in") == ["out/file"]


def test_a_refused_patch_changes_nothing(router):
    backend = Backend(router)
    assert "did you mean `where`" in backend.refused({"route": {"new": NEW_ROUTE, "file": {"wher": "1 = 1"}}})
    assert "only the file" in backend.refused({"remote_control": {"allow_links": True}})
    assert "allow_links" in backend.refused({"link": {"x": {"url": "mqtt://127.0.0.1:1"}}})
    assert "not an object" in backend.refused(None)
    assert "is reserved" in backend.refused({"route": {"$serde_json::private::RawValue": "{}"}})
    assert "KiB" in backend.refused({"route": {"x" * 2**20: None}})
    backend.twin.publish("edge/twin", b"{broken")
    assert "not JSON" in backend.next()["DeviceTwinError"]["message"]
    router.await_log("did you mean `where`")
    assert overlay(router) == {}
    assert outputs(router, "file/in", "new/in") == ["out/file"]


def test_only_an_administrator_is_obeyed_on_local_topics(routers):
    router = routers('[route.relay]\nfrom = { topic = "relay" }\nto = { topic = "edge/twin" }' + CONTROL)
    add_remote_user(router)
    patch = json.dumps({"DeviceTwinDesired": {"route": {"new": NEW_ROUTE}}})
    backend = Backend(router)
    for client in router.mqtt(user="remote", password="secret"), router.mqtt(user=None, password=None):
        client.publish("edge/twin", patch)
        client.publish("relay", patch)
        client.publish("edge/request", '{"id": 1, "method": "Status"}')
    assert list(backend.accepted({})["route"]) == ["relay"]
    assert "result" in backend.call("Status")


def test_a_route_from_afar_has_the_permissions_of_the_user(router):
    add_remote_user(router, write=r"^out\.new", read=r"^new\.")
    backend = Backend(router)
    assert "read `#`" in backend.refused({"route": {"new": NEW_ROUTE | {"from": {"topic": "#"}}}})
    assert "write to `out/x`" in backend.refused({"route": {"new": NEW_ROUTE | {"to": {"topic": "out/x"}}}})
    assert "read `file/in`" in backend.refused({"route": {"file": {"to": {"topic": "out/new"}}}})

    backend.accepted({"route": {"file": {"enabled": False}}})
    templated = {"from": {"topic": "new/+where"}, "to": {"topic": "out/$where"}}
    backend.accepted({"route": {"file": {"enabled": True}, "new": templated}})
    assert outputs(router, "file/in", "new/secret", "new/new") == ["out/file", "out/new"]


def test_a_backlog_does_not_get_round_the_permissions_of_the_user(routers):
    router = routers(CONTROL + '[link.far]\nurl = "mqtt://127.0.0.1"\nenabled = false')
    add_remote_user(router, write=r"^out\.new")
    backend, listener = Backend(router), router.subscriber("out/#")
    outward = {"from": {"topic": "new/+where"}, "to": {"link": "far", "topic": "out/$where"}}
    backend.accepted({"route": {"new": outward}})
    listener.publish("new/secret", b"1")
    listener.publish("new/new", b"2")
    backend.accepted({"route": {"new": {"to": {"link": None}, "batch": {"max": 1}}}})
    assert listener.next().topic == "out/new"
    eventually(lambda: router.route("new")["parked"] == 1, "the forbidden message to be parked")


def test_the_backlog_of_the_file_is_not_for_a_user_who_may_not_read_it(routers):
    waiting = '[route.file]\nfrom = { topic = "file/in" }\nto = { queue = "missing" }\n'
    router = routers(waiting + CONTROL)
    add_remote_user(router, read=r"^new\.")
    backend, listener = Backend(router), router.subscriber("out/#")
    listener.publish("file/in", b"secret")
    repointed = NEW_ROUTE | {"to": {"topic": "out/new", "queue": None}}
    assert "the file's route" in backend.refused({"route": {"file": repointed}})
    from_outbox = NEW_ROUTE | {"from": {"queue": "amq.route.file.outbox"}}
    assert "belongs to a route" in backend.refused({"route": {"new": from_outbox}})
    backend.accepted({"route": {"file": None}})
    assert "the file's route" in backend.refused({"route": {"file": NEW_ROUTE}})

    router.cli("overlay", "clear")
    assert router.reload(CONTROL)
    backend = Backend(router)
    assert "an earlier route" in backend.refused({"route": {"file": NEW_ROUTE}})
    assert listener.drain() == []
    add_remote_user(router)
    backend.accepted({"route": {"file": NEW_ROUTE}})
    assert listener.next().payload == b"secret"


def test_an_overlay_that_no_longer_fits_does_not_stop_the_router(router):
    Backend(router).accepted({"route": {"new": NEW_ROUTE, "file": {"enabled": False}}})
    router.configure(CONTROL)
    router.restart()
    router.await_log("does not fit")
    [misfit] = router.cli_json("status")["overlay_misfits"]
    assert "route.file" in misfit and misfit in router.cli("status").stdout
    assert outputs(router, "new/in") == ["out/new"]
    assert router.reload(FILE_ROUTE)
    assert outputs(router, "file/in", "new/in") == ["out/file"]
    router.cli("overlay", "clear")
    assert router.cli_json("status")["overlay_misfits"] == []


@pytest.mark.parametrize("scheme", ["mqtt", "amqp"])
def test_a_router_is_controlled_through_its_link(linked, scheme):
    near, far, backend, report = linked(scheme)
    assert backend.accepted(report) == report
    assert overlay(near) == {}
    backend.accepted({"route": {"new": NEW_ROUTE}})
    assert outputs(near, "new/in") == ["out/new"]
    assert backend.call("Status")["result"]["overlay"] == {"route": {"new": NEW_ROUTE}}

    user = report["link"]["far"]["username"]
    far.api.delete("connections", next(c["name"] for c in far.api.get("connections") if c["user"] == user))
    assert "new" in backend.next()["DeviceTwinReported"]["route"]


def test_a_password_is_not_sent_to_a_new_address(linked, routers):
    near, _, backend, _ = linked(control="allow_links = true")
    other = routers()
    url = f"mqtt://{other.address()}"
    assert "existing password" in backend.refused({"link": {"far": {"url": url}}})
    assert "own link" in backend.refused({"link": {"far": {"enabled": False}}})
    assert "environment" in backend.refused(
        {"link": {"x": {"url": url, "username": "u", "password": {"env": "PATH"}}}}
    )

    login = other.api.user()
    report = backend.accepted(
        {"link": {"x": {"url": url, "username": login.user, "password": login.password}}}
    )
    near.restart()
    near.await_link("x", "up")
    assert login.password not in json.dumps([report, near.cli_json("status"), overlay(near), near.log()])


@pytest.mark.parametrize("way", ["far", "second"])
def test_a_forwarded_client_cannot_give_orders(linked, way):
    near, far, backend, _ = linked()
    second = f'[link.second]\nurl = "amqp://{far.address("amqp")}"\n'
    up = f'[route.up]\nfrom = {{ topic = "edge/#" }}\nto = {{ link = "{way}" }}\n'
    assert near.reload(near.config_file.read_text().replace(FILE_ROUTE, second + up))
    assert list(backend.next()["DeviceTwinReported"]["route"]) == ["up"]
    receiver = far.subscriber("edge/data")
    client = near.mqtt(user=None, password=None)
    client.publish("edge/twin", json.dumps({"DeviceTwinDesired": {"route": {"new": NEW_ROUTE}}}))
    client.publish("edge/data", b"1")
    assert receiver.next().payload == b"1"
    eventually(lambda: near.route("up")["parked"] == 1, "the order to be parked")
    assert list(backend.accepted({})["route"]) == ["up"]


def test_tasks_are_answered_as_json_rpc(router):
    backend = Backend(router)
    assert [route["name"] for route in backend.call("Status")["result"]["routes"]] == ["file"]
    assert backend.call("Explode")["error"]["code"] == -32601
    assert backend.call("StartDiscovery", duration="1 year")["error"]["code"] == -32602
    assert backend.call("StartDiscovery", topics=["a+"])["error"]["code"] == -32602
    for request, code in [("{", -32700), ("[1]", -32600), ('{"id": null}', -32600)]:
        backend.tasks.publish("edge/request", request)
        answer = json.loads(backend.tasks.next().payload)
        assert (answer["id"], answer["error"]["code"]) == (None, code)

    backend.tasks.publish("edge/request", '{"method": "Status"}')
    backend.tasks.publish("edge/request", '{"id": 1, "method": "Status"}', retain=True)
    backend.tasks.publish("edge/request", '{"id": 12345678901234567890123, "method": "Status"}')
    assert json.loads(backend.tasks.next().payload)["id"] == 12345678901234567890123


def test_the_reload_task_reads_the_file(router):
    backend = Backend(router)
    router.configure(FILE_ROUTE + "splt = true" + CONTROL)
    assert "line 4" in backend.call("Reload")["error"]["message"]
    router.configure(FILE_ROUTE.replace("out/file", "out/reloaded") + CONTROL)
    assert "result" in backend.call("Reload")
    assert outputs(router, "file/in") == ["out/reloaded"]


def test_a_discovery_reports_the_last_values_that_the_user_may_read(router):
    add_remote_user(router, read=r"^(press|edge)")
    backend, device = Backend(router), router.mqtt()
    assert backend.call("StartDiscovery", duration="4s")["result"]["sources"] == ["local"]
    device.publish("press/1", '{"motor": {"rpm": 1, "on": true}}')
    device.publish("press/1", '{"motor": {"rpm": 2}}')
    device.publish("press/2", "not JSON")
    device.publish("payroll", '{"total": 1}')
    assert backend.next() == {"DiscoveredSignals-local": {"press/1.motor.rpm": 2, "press/1.motor.on": True}}


@pytest.mark.parametrize("scheme", ["mqtt", "amqp"])
def test_a_discovery_listens_on_a_link_and_leaves_nothing_there(linked, scheme):
    _, far, backend, _ = linked(scheme)
    device = far.mqtt()
    assert "result" in backend.call("StartDiscovery", duration="3s", link="far")

    def is_reported():
        device.publish("press", '{"count": 7}')
        backend.twin.pump()
        return backend.twin.inbox

    eventually(is_reported, "the end of the discovery")
    assert backend.next() == {"DiscoveredSignals-far": {"press.count": 7}}
    eventually(
        lambda: not any("temporary" in queue["name"] for queue in far.api.get("queues")), "no queue left"
    )

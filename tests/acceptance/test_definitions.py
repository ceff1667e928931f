"""Importing and exporting definitions files."""

import json

import pytest

from support import unique
from support.amqp import bodies, drain, enqueue
from support.monitoring import PASSWORD
from test_monitoring_topology import EXPORTED, load_definitions

pytestmark = pytest.mark.http


def queue(name, vhost, **arguments):
    return {"name": name, "vhost": vhost, "durable": True, "auto_delete": False, "arguments": arguments}


def binding(source, destination, vhost):
    ends = {"source": source, "destination": destination, "destination_type": "queue"}
    return {**ends, "vhost": vhost, "routing_key": "#", "arguments": {}}


# P1
def test_a_real_export_imports_twice_and_its_passwords_work(amqp, api):
    document, vhost, users = load_definitions(api, EXPORTED)
    api.post("definitions", **document)
    once = api.get("definitions")
    api.post("definitions", **document)
    assert api.get("definitions") == once
    for user in users.values():
        amqp.connect(user, PASSWORD, vhost)


# P1
def test_a_broken_file_is_reported_entry_by_entry_and_changes_nothing(api):
    document, vhost, _ = load_definitions(api, EXPORTED)
    before = api.get("definitions")
    broken = {
        "users": {"name": "numeric", "password": 314159265, "tags": []},
        "permissions": {"user": "nobody", "vhost": vhost, "configure": "", "write": "", "read": ""},
        "policies": {"name": "typo", "vhost": vhost, "pattern": "", "definition": {"max-lenght": 1}},
        "exchanges": {"name": "later", "vhost": vhost, "type": "x-delayed-message", "durable": True},
        "queues": queue("log", vhost, **{"x-queue-type": "stream"}),
        "bindings": binding("amq.topic", "missing", vhost),
    }
    for section, entry in broken.items():
        document[section].insert(0, entry)
    response = api.request("POST", "definitions", json=document)
    assert response.status_code == 400
    lines = response.json()["reason"].splitlines()
    assert [line.split()[1] for line in lines if line.startswith("refused")] == [
        f"{name}[0]" for name in broken
    ]
    assert "314159265" not in response.text
    assert api.get("definitions") == before


@pytest.mark.parametrize(
    "text", [b"", b"[]", b'{"queues": [', b'{"queues": {}}', b'{"qeues": []}', b'{"a": "\xe9"}']
)
def test_what_is_not_a_definitions_file_is_refused(api, text):
    assert api.request("POST", "definitions", data=text).status_code == 400


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("as_form", [False, True], ids=["body", "form"])
def test_a_file_is_read_as_windows_saves_it(api, encoding, as_form):
    vhost = api.vhost()
    text = json.dumps({"queues": [queue("größe", vhost)]}, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    upload = {"files": {"file": text.encode(encoding)}} if as_form else {"data": text.encode(encoding)}
    assert api.request("POST", "definitions", **upload).status_code == 204
    assert api.get("queues", vhost, "größe")["durable"]


def test_the_queues_of_mqtt_sessions_are_neither_imported_nor_exported(api, mqtt):
    vhost, session = api.vhost(), "mqtt-subscription-pressqos1"
    api.post("definitions", queues=[queue(session, vhost)], bindings=[binding("amq.topic", session, vhost)])
    assert api.get("queues", vhost) == []
    user, password = api.user(vhost)
    mqtt(clean=False, user=f"{vhost}:{user}", password=password).subscribe("#")
    exported = api.get("definitions", vhost)
    assert (exported["queues"], exported["bindings"]) == ([], [])


def test_an_export_restores_what_was_deleted_with_its_passwords(amqp, api):
    vhost = api.vhost(default_queue_type="quorum", description="Line 4")
    login = api.user(vhost)
    api.put("topic-permissions", vhost, login.user, exchange="amq.topic", write="^{username}", read="")
    api.put("policies", vhost, "short", pattern="^jobs$", definition={"max-length": 1}, priority=3)
    api.put("exchanges", vhost, "plant", type="headers", durable=True)
    api.put("queues", vhost, "jobs", durable=True, arguments={"x-message-ttl": 600_000})
    api.post("bindings", vhost, "e", "plant", "q", "jobs", arguments={"x-match": "any", "line": 4})
    exported = api.get("definitions")
    api.delete("vhosts", vhost)
    api.delete("users", login.user)
    api.post("definitions", **exported)
    assert api.get("definitions") == exported
    channel = amqp.channel(*login, vhost)
    enqueue(channel, "jobs", b"1", b"2")
    assert bodies(drain(channel, "jobs")) == [b"2"]


def test_one_virtual_host_is_copied_into_another(api):
    original, copy, name = api.vhost(), api.vhost(), unique()
    api.post("definitions", queues=[queue(name, original)], bindings=[binding("amq.topic", name, original)])
    exported = api.get("definitions", original)
    api.post("definitions", copy, **exported)
    assert api.get("definitions", copy) == exported | {"original_vhost_name": copy}

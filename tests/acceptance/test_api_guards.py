"""Who the HTTP API refuses: by tag, by virtual host, and by where a request comes from."""

import http.client
import re
import select
from pathlib import Path
from urllib.parse import quote

import pytest
import requests

from support import ADMIN_PASSWORD, ADMIN_USER, HOST, port, setting, unique

pytestmark = pytest.mark.http

SOURCE = Path(__file__).resolve().parents[2] / "crates" / "admin" / "src"
METHODS = ("GET", "PUT", "POST", "DELETE")
ADMINISTRATORS = {"administrator"}
MONITORS = ADMINISTRATORS | {"monitoring"}
POLICYMAKERS = ADMINISTRATORS | {"policymaker"}
TAGGED = MONITORS | POLICYMAKERS | {"management"}

# Every route, and the tags that it admits. `{vhost}` is one in which all callers have every permission.
ROUTES = {
    "GET /api/aliveness-test/{vhost}": TAGGED,
    "GET /api/bindings": TAGGED,
    "GET /api/bindings/{vhost}": TAGGED,
    "GET POST /api/bindings/{vhost}/e/{source}/{kind}/{destination}": TAGGED,
    "GET DELETE /api/bindings/{vhost}/e/{source}/{kind}/{destination}/{key}": TAGGED,
    "GET /api/channels": TAGGED,
    "GET /api/channels/{name}": TAGGED,
    "GET /api/cluster-name": TAGGED,
    "GET /api/connections": TAGGED,
    "GET DELETE /api/connections/{name}": TAGGED,
    "GET /api/connections/{name}/channels": TAGGED,
    "GET /api/connections/username/{user}": MONITORS,
    "DELETE /api/connections/username/{user}": ADMINISTRATORS,
    "GET /api/consumers": TAGGED,
    "GET /api/consumers/{vhost}": TAGGED,
    "GET /api/corelane/backup": ADMINISTRATORS,
    "GET /api/corelane/closed": TAGGED,
    "POST /api/corelane/check-definitions": ADMINISTRATORS,
    "POST /api/corelane/check-definitions/{vhost}": ADMINISTRATORS,
    "GET /api/corelane/drops": TAGGED,
    "GET POST /api/corelane/explain": TAGGED,
    "GET /api/corelane/overlay": MONITORS,
    "DELETE /api/corelane/overlay": ADMINISTRATORS,
    "GET /api/corelane/pulse": TAGGED,
    "GET /api/corelane/sessions": TAGGED,
    "GET /api/corelane/sessions/{vhost}": TAGGED,
    "GET /api/corelane/sessions/{vhost}/{client_id}": TAGGED,
    "DELETE /api/corelane/sessions/{vhost}/{client_id}": ADMINISTRATORS,
    "GET /api/corelane/status": MONITORS,
    "GET /api/corelane/tap": TAGGED,
    "GET /api/corelane/topics": TAGGED,
    "GET POST /api/definitions": ADMINISTRATORS,
    "GET POST /api/definitions/{vhost}": ADMINISTRATORS,
    "GET /api/deprecated-features": TAGGED,
    "GET /api/deprecated-features/used": TAGGED,
    "GET /api/exchanges": TAGGED,
    "GET /api/exchanges/{vhost}": TAGGED,
    "GET PUT DELETE /api/exchanges/{vhost}/{name}": TAGGED,
    "GET /api/exchanges/{vhost}/{name}/bindings/destination": TAGGED,
    "GET /api/exchanges/{vhost}/{name}/bindings/source": TAGGED,
    "POST /api/exchanges/{vhost}/{name}/publish": TAGGED,
    "GET /api/feature-flags": TAGGED,
    "GET /api/global-parameters": POLICYMAKERS,
    "GET /api/health/checks/alarms": TAGGED,
    "GET /api/health/checks/below-node-connection-limit": TAGGED,
    "GET /api/health/checks/is-in-service": TAGGED,
    "GET /api/health/checks/local-alarms": TAGGED,
    "GET /api/health/checks/node-is-quorum-critical": TAGGED,
    "GET /api/health/checks/port-listener/{port}": TAGGED,
    "GET /api/health/checks/protocol-listener/{protocols}": TAGGED,
    "GET /api/health/checks/ready-to-serve-clients": TAGGED,
    "GET /api/health/checks/virtual-hosts": TAGGED,
    "GET /api/links": TAGGED,
    "GET /api/links/{name}": TAGGED,
    "GET /api/nodes": MONITORS,
    "GET /api/nodes/{name}": MONITORS,
    "GET /api/operator-policies": TAGGED,
    "GET /api/overview": TAGGED,
    "GET /api/parameters": POLICYMAKERS,
    "GET /api/permissions": ADMINISTRATORS,
    "GET PUT DELETE /api/permissions/{vhost}/{user}": ADMINISTRATORS,
    "GET /api/policies": TAGGED,
    "GET /api/policies/{vhost}": TAGGED,
    "GET PUT DELETE /api/policies/{vhost}/{name}": POLICYMAKERS,
    "GET /api/queues": TAGGED,
    "GET /api/queues/detailed": TAGGED,
    "GET /api/queues/{vhost}": TAGGED,
    "GET PUT DELETE /api/queues/{vhost}/{name}": TAGGED,
    "GET /api/queues/{vhost}/{name}/bindings": TAGGED,
    "DELETE /api/queues/{vhost}/{name}/contents": TAGGED,
    "POST /api/queues/{vhost}/{name}/get": TAGGED,
    "GET /api/routes": TAGGED,
    "GET /api/routes/{name}": TAGGED,
    "GET /api/topic-permissions": ADMINISTRATORS,
    "GET PUT DELETE /api/topic-permissions/{vhost}/{user}": ADMINISTRATORS,
    "DELETE /api/topic-permissions/{vhost}/{user}/{exchange}": ADMINISTRATORS,
    "GET /api/user-limits": ADMINISTRATORS,
    "GET /api/users": ADMINISTRATORS,
    "POST /api/users/bulk-delete": ADMINISTRATORS,
    "GET /api/users/without-permissions": ADMINISTRATORS,
    "GET PUT DELETE /api/users/{user}": ADMINISTRATORS,
    "GET /api/users/{user}/permissions": ADMINISTRATORS,
    "GET /api/users/{user}/topic-permissions": ADMINISTRATORS,
    "GET /api/vhost-limits": TAGGED,
    "GET /api/vhost-limits/{vhost}": TAGGED,
    "GET /api/vhosts": TAGGED,
    "GET /api/vhosts/{vhost}/channels": TAGGED,
    "GET /api/vhosts/{vhost}/connections": TAGGED,
    "GET /api/vhosts/{vhost}/permissions": ADMINISTRATORS,
    "GET /api/vhosts/{vhost}/topic-permissions": ADMINISTRATORS,
    "GET /api/whoami": TAGGED,
    "GET /metrics": MONITORS,
    # Last, because an administrator's walk deletes the virtual host.
    "GET PUT DELETE /api/vhosts/{vhost}": ADMINISTRATORS,
}
RULES = {(method, route.split()[-1]): tags for route, tags in ROUTES.items() for method in route.split()[:-1]}
PATHS = list(dict.fromkeys(path for _, path in RULES))
FORWARDED = {"X-Forwarded-For": "192.0.2.7"}


def walk(login, vhost, paths=PATHS):
    """The status of every method on each path, called as through a proxy, so that loopback earns nothing."""
    names = {"vhost": quote(vhost, safe=""), "kind": "q", "port": port("HTTP_PORT"), "protocols": "amqp"}
    absent, statuses = unique("absent-"), {}
    with requests.Session() as session:
        session.trust_env, session.auth = False, login and tuple(login)
        for path in paths:
            filled = re.sub(r"\{(\w+)\}", lambda name: str(names.get(name[1], absent)), path)
            url = f"http://{HOST}:{port('HTTP_PORT')}{filled}"
            if path == "/api/corelane/topics":
                url += f"?vhost={names['vhost']}"
            for method in METHODS:
                body = {} if method in ("PUT", "POST") else None
                response = session.request(method, url, json=body, headers=FORWARDED, timeout=30)
                if response.status_code != 405:
                    statuses[method, path] = response.status_code
    return statuses


def test_the_table_has_every_route_in_the_source(api):
    found = (re.findall(r'\.route\(\s*"([^"]+)"', file.read_text()) for file in SOURCE.rglob("*.rs"))
    assert set().union(*found) == set(PATHS)


@pytest.mark.parametrize("tag", [None, "", "other", *sorted(TAGGED)], ids=lambda tag: repr(tag).strip("'"))
def test_each_route_admits_only_its_tags(api, tag):
    vhost = api.vhost()
    statuses = walk(None if tag is None else api.user(vhost, tags=tag), vhost)
    assert statuses.keys() == RULES.keys()
    refused = {route for route, status in statuses.items() if status == 401}
    assert refused == {route for route, tags in RULES.items() if tag not in tags}
    assert {route: status for route, status in statuses.items() if status >= 500} == {}


@pytest.mark.parametrize("tag", ["management", "policymaker"])
def test_a_tag_opens_no_virtual_host_in_which_the_user_has_no_permissions(api, tag):
    statuses = walk(api.user(tags=tag), api.vhost(), [path for path in PATHS if "{vhost}" in path])
    assert {route for route, status in statuses.items() if status != 401} == set()


def test_a_monitor_changes_nothing_and_reads_no_message_outside_its_virtual_hosts(api):
    statuses = walk(api.user(tags="monitoring"), api.vhost(), [path for path in PATHS if "{vhost}" in path])
    assert {method for (method, _), status in statuses.items() if status != 401} == {"GET"}


def test_a_tag_does_not_stand_in_for_a_permission(api):
    vhost = api.vhost()
    api.put("queues", vhost, "orders", durable=True)
    login = tuple(api.user(vhost, permissions=("^own", "^own", "^own"), tags="administrator"))
    message = {"routing_key": "orders", "payload": "", "payload_encoding": "string", "properties": {}}
    peek = {"count": 1, "ackmode": "ack_requeue_true", "encoding": "auto"}
    for method, path, body in (
        ("PUT", ("queues", vhost, "other"), {}),
        ("DELETE", ("queues", vhost, "orders"), None),
        ("DELETE", ("queues", vhost, "orders", "contents"), None),
        ("POST", ("queues", vhost, "orders", "get"), peek),
        ("POST", ("exchanges", vhost, "amq.default", "publish"), message),
        ("POST", ("bindings", vhost, "e", "amq.topic", "q", "orders"), {}),
    ):
        assert api.request(method, *path, json=body, auth=login).status_code == 401, (method, path)
    assert api.request("PUT", "queues", vhost, "own", json={}, auth=login).status_code == 201


@pytest.mark.parametrize(
    "headers",
    [FORWARDED, {"Forwarded": "for=192.0.2.7"}, {"X-Real-IP": "192.0.2.7"}, {"Host": "rebound.example"}],
    ids=lambda headers: next(iter(headers)),
)
def test_guest_is_refused_through_a_proxy_or_a_rebound_name_and_other_users_are_not(api, headers):
    refusal = api.request("GET", "whoami", headers=headers, auth=("guest", "guest"))
    assert (refusal.status_code, refusal.json()["reason"]) == (401, "User can only log in via localhost")
    assert api.request("GET", "whoami", headers=headers, auth=tuple(api.user(tags="management"))).ok


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://elsewhere.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_another_sites_page_changes_nothing(api, headers):
    name = unique("vh-")
    api.delete_afterwards("vhosts", name)
    document = {"vhosts": [{"name": name}]}
    assert api.request("POST", "definitions", json=document, headers=headers).status_code == 403
    assert api.request("GET", "vhosts", name).status_code == 404
    own = {"Origin": f"http://{HOST}:{port('HTTP_PORT')}"}
    assert api.request("POST", "definitions", json=document, headers=own).status_code == 204


@pytest.mark.parametrize("value", ["Basic", "Basic !!!", "Basic Z3Vlc3Q=", "Bearer Z3Vlc3Q6Z3Vlc3Q="])
def test_malformed_credentials_get_a_challenge(api, value):
    response = api.request("GET", "whoami", headers={"Authorization": value}, auth=lambda request: request)
    assert (response.status_code, response.headers["WWW-Authenticate"].split()[0]) == (401, "Basic")


def test_a_connection_outlives_a_refusal_whose_body_comes_late(api):
    connection = http.client.HTTPConnection(HOST, port("HTTP_PORT"), timeout=30)
    for _ in range(2):
        connection.request("PUT", "/api/vhosts/unused", headers={"Content-Length": "2"})
        assert select.select([connection.sock], [], [], 0.2)[0] == []
        connection.send(b"{}")
        response = connection.getresponse()
        assert (response.status, response.will_close) == (401, False)
        response.read()
    connection.close()


def test_a_body_over_the_limit_is_refused(api):
    body = b" " * (1 << 20) + b"{"
    assert api.request("PUT", "queues", "/", unique(), data=body).status_code == 413


def test_a_body_cannot_hide_its_values_in_a_string(api):
    body = {"headers": {"a": {"$serde_json::private::RawValue": "[0, 0]"}}}
    refusal = api.request("POST", "corelane", "explain", params={"topic": "a"}, json=body)
    assert (refusal.status_code, "is reserved" in refusal.text) == (400, True)


def test_a_body_of_too_many_values_is_refused(api):
    message = {"routing_key": "a", "payload": "", "payload_encoding": "string", "unread": [0] * (1 << 19)}
    refusal = api.request("POST", "exchanges", "/", "amq.direct", "publish", json=message)
    assert (refusal.status_code, "values" in refusal.text) == (400, True)


def test_a_list_takes_a_bounded_number_of_columns(api):
    answers = [api.request("GET", "exchanges", params={"columns": "name," * count}) for count in (200, 201)]
    assert [answer.status_code for answer in answers] == [200, 400]


@pytest.mark.tls
def test_the_api_is_served_over_tls(api):
    with requests.Session() as session:
        session.trust_env, session.verify = False, setting("TLS_CA")
        url = f"https://{HOST}:{port('HTTPS_PORT')}/api/whoami"
        assert session.get(url, auth=(ADMIN_USER, ADMIN_PASSWORD), timeout=30).json()["name"] == ADMIN_USER

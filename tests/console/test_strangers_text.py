"""Markup and awkward names, in every place where a stranger chooses the text."""

import json
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from support import eventually
from support.amqp import Consumer, publish
from tab import LISTS

MARKUP = "\"'></textarea></title><img src=x onerror=alert(1) data-planted><script>alert(2)</script>&lt;"
ROUTE = f"""
[route.marked]
from = {{ topic = "reshape/#" }}
to = {{ topic = "out/${{payload.name}}" }}

[route.waiting]
from = {{ topic = "wait/#" }}
to = {{ queue = {json.dumps("absent" + MARKUP)} }}
"""
DETAILS = {
    *("/connection", "/session", "/queue", "/exchange", "/route", "/explain"),
    *("/admin/user", "/admin/vhost", "/admin/policy"),
}


def marked(kind):
    return kind + MARKUP


def assert_harmless(tab):
    """The policy would stop a planted script anyway, so this looks for the elements themselves."""
    assert tab.page.locator("[data-planted], [onerror], script:not([src])").count() == 0, tab.page.url
    assert tab.overflow_px() == 0, tab.page.url


@pytest.fixture
def planted(routers):
    router = routers(ROUTE)
    api, vhost, user = router.api, marked("vhost"), marked("user")
    api.put("vhosts", vhost, description=marked("description"))
    api.put("users", user, password="secret", tags=["administrator", marked("tag")])
    for each in ("/", vhost):
        api.permit(user, each, (".*", ".*", f".*|{marked('pattern')}"))
    api.put("topic-permissions", vhost, user, exchange=marked("exchange"), write=".*", read=".*")
    definition = {"dead-letter-routing-key": marked("definition")}
    limit = {"dead-letter-exchange": "amq.fanout"}
    api.put("policies", vhost, marked("policy"), pattern=f"^queue|{MARKUP}", definition=definition | limit)

    about = {"product": marked("product")}
    channel = router.channel(
        user=user,
        password="secret",
        vhost=vhost,
        heartbeat=0,
        client_properties=about,
    )
    channel.exchange_declare(marked("exchange"), "topic")
    channel.queue_declare(marked("queue"), arguments={marked("argument"): marked("value")})
    channel.queue_bind(marked("queue"), marked("exchange"), marked("key"), {marked("match"): MARKUP})
    consumer = Consumer(channel, marked("queue"), prefetch=1, consumer_tag=marked("consumer"))
    headers = {marked("header"): [marked("nested")]}
    for body in ("held", marked("payload"), json.dumps({marked("json"): MARKUP})):
        publish(channel, marked("exchange"), marked("key"), body, headers=headers, type=marked("type"))
    consumer.next()

    client = router.mqtt(marked("client"), user=user, password="secret", clean=False, keepalive=0)
    client.subscribe(marked("filter"))
    client.publish(marked("topic"), marked("retained"), retain=True)
    client.publish(marked("unrouted"), b"")
    client.publish("reshape/a", json.dumps({"name": marked("#error")}))
    client.publish("wait/a", MARKUP)
    router.subscriber("w" * 2000, client_id="w" * 200, clean=False).disconnect()

    router.mqtt(marked("closed"))
    (name,) = [c["name"] for c in api.get("connections") if c.get("client_id") == marked("closed")]
    api.request("DELETE", "connections", name, headers={"X-Reason": marked("reason")})
    eventually(lambda: router.route("marked")["last_error"], "the route's error")
    return router


def test_markup_stays_text_on_every_page_and_fits_a_tablet(tabs, planted):
    tab = tabs(planted, (marked("user"), "secret"), viewport={"width": 800, "height": 1000})
    waiting, seen, text = [*LISTS, "/admin/permissions?kind=topics"], set(), ""
    while waiting:
        tab.page.goto(tab.origin + waiting.pop())
        assert_harmless(tab)
        assert tab.page.locator("#failure").count() == 0, tab.page.url
        text += tab.main.inner_text()
        links = tab.main.locator("a").evaluate_all("links => links.map(link => link.getAttribute('href'))")
        new = {link for link in links if urlsplit(link).path in DETAILS and "name=amq." not in link} - seen
        new |= {link for link in links if link.endswith(("name=amq.topic", "outbox"))} - seen
        seen |= new
        waiting += sorted(new)
    assert {urlsplit(link).path for link in seen} == DETAILS
    kinds = (
        "vhost description user tag pattern exchange policy definition product queue argument value key match"
    )
    for kind in f"{kinds} consumer client filter unrouted closed reason absent".split():
        # An error or a route's end quotes a name, with a backslash before each quote in it.
        assert marked(kind) in text.replace("\\", ""), kind


def test_markup_stays_text_in_messages(tabs, planted):
    tab = tabs(planted)
    tab.open("/queue", vhost=marked("vhost"), name=marked("queue"))
    tab.submit("Get messages", {"How many": "5"})
    tab.shows(marked("payload"), marked("header"), marked("type"), json.dumps(marked("json")))
    assert_harmless(tab)
    tab.submit("Publish", {"Payload": MARKUP, "Headers": MARKUP, "Content type": MARKUP})
    expect(tab.field("Publish", "Payload")).to_have_value(MARKUP)
    assert_harmless(tab)

    tab.open("/topics", q="topic")
    tab.main.locator(".tree li a").first.click()
    expect(tab.main.locator("pre").first).to_have_text(marked("retained"))
    assert_harmless(tab)

    tab.open("/tap", filter="#")
    tab.shows("Listening")
    planted.mqtt().publish(marked("tapped"), marked("live"))
    tab.main.locator("summary").filter(has_text=marked("tapped")).click()
    expect(tab.main.locator("pre")).to_have_text(marked("live"))
    assert_harmless(tab)

    tab.open("/explain", vhost=marked("vhost"), exchange=marked("exchange"), topic=marked("key"))
    tab.shows("onerror")
    assert_harmless(tab)


AWKWARD = [MARKUP, "..", "a/../b?c=d&name=e#f", "100% %2F +~\\", "é\u202eabc\tx"]


@pytest.mark.parametrize("name", AWKWARD, ids=["markup", "dots", "address", "escapes", "hidden"])
def test_things_with_awkward_names_can_be_made_used_and_deleted(tab, router, name):
    shown = name.replace("\u202e", r"\u{202e}").replace("\t", r"\t")

    def delete(kind):
        tab.is_titled(shown)
        assert_harmless(tab)
        assert name in [each["name"] for each in router.api.get(kind)]
        tab.confirm("Delete")
        tab.shows("Deleted", shown)
        assert name not in [each["name"] for each in router.api.get(kind)]

    tab.open("/admin/vhosts")
    tab.submit("Add virtual host", {"Name": name})
    tab.open("/exchanges", vhost=name)
    tab.submit("Declare exchange", {"Name": name})
    tab.open("/queues", vhost=name)
    tab.submit("Declare queue", {"Name": name})
    tab.submit("Bind", {"From exchange": name, "Binding key": name})
    tab.follow(shown)
    tab.submit("Publish", {"Routing key": name, "Payload": "arrived"})
    tab.follow(shown)
    tab.submit("Get messages")
    expect(tab.main.locator("pre")).to_have_text("arrived")
    tab.confirm("Unbind")
    tab.shows("Unbound")
    tab.confirm("Purge")
    expect(tab.stat("Ready")).to_have_text("0")
    delete("queues")
    tab.open("/exchanges", vhost=name)
    tab.follow(shown)
    delete("exchanges")

    tab.open("/admin/policies", vhost=name)
    tab.submit("Add policy", {"Name": name, "Pattern": ".*", "Most messages": "1"})
    tab.follow(shown)
    delete("policies")
    tab.open("/admin/users")
    tab.submit("Add user", {"Name": name, "Password": "secret", "Once more": "secret"})
    tab.submit("Set permissions", {"Virtual host": name})
    delete("users")
    tab.open("/admin/vhosts")
    tab.follow(shown)
    delete("vhosts")


@pytest.mark.parametrize("client_id", AWKWARD[:4], ids=["markup", "dots", "address", "escapes"])
def test_a_client_with_an_awkward_id_can_be_closed_and_its_session_ended(tab, router, client_id):
    client = router.subscriber("plant/#", client_id=client_id, clean=False)
    tab.open("/connections")
    tab.follow(client_id)
    tab.confirm("Close connection")
    client.await_close()
    tab.open("/queues")
    tab.follow("MQTT session")
    tab.is_titled(client_id)
    tab.confirm("End session")
    assert_harmless(tab)
    eventually(lambda: router.api.get("queues") == [], "the session to end")


def test_a_key_that_the_json_library_reserves_is_only_a_key(tab, router):
    table = {"$serde_json::private::RawValue": 1}
    channel = router.channel(heartbeat=0, client_properties={"nested": table})
    channel.queue_declare("jobs", arguments={"nested": table})
    publish(channel, "", "jobs", "the payload", headers=table)
    eventually(lambda: router.depth("jobs") == 1, "the message to arrive")
    tab.open("/connections")
    tab.is_titled("Connections")
    tab.open("/queues")
    tab.follow("jobs")
    tab.submit("Get messages", {})
    tab.shows("the payload")

"""Queues and exchanges: lists, forms and messages."""

from playwright.sync_api import expect

from support import eventually
from support.amqp import drain, enqueue


def names(tab):
    return tab.main.locator("tbody tr td:first-child")


def test_queues_are_searched_sorted_and_paged(tab, router):
    for number in range(60):
        router.api.put("queues", "/", f"line-{number:02}")
    elsewhere = router.api.vhost()
    router.api.put("queues", elsewhere, "other")
    enqueue(router.channel(), "line-42", b"1")
    tab.open("/queues")
    expect(names(tab)).to_have_count(50)
    tab.follow("Next")
    expect(names(tab).first).to_have_text("line-50")
    tab.follow("Ready")
    expect(names(tab).first).to_have_text("line-42")
    tab.page.get_by_role("searchbox").fill("NE-07")
    expect(names(tab)).to_have_text(["line-07"])
    tab.page.reload()
    expect(names(tab)).to_have_text(["line-07"])
    tab.open("/queues")
    tab.page.get_by_role("search").get_by_role("combobox").select_option(elsewhere)
    expect(names(tab)).to_have_text(["other"])


def test_a_refused_form_keeps_what_was_typed_and_says_why(tab, router):
    tab.open("/queues")
    typed = {"Name": "amq.jobs", "Type": "quorum", "Most messages": "5", "Other arguments": "{"}
    tab.submit("Declare queue", typed)
    tab.is_refused("must be a JSON object")
    for label, value in typed.items():
        expect(tab.field("Declare queue", label)).to_have_value(value)
    tab.submit("Declare queue", {"Other arguments": '{"x-delivery-limit": 3}'})
    tab.is_refused(router.api.request("PUT", "queues", "/", "amq.jobs", json={}).json()["reason"])
    tab.submit("Declare queue", {"Name": "jobs"})
    arguments = router.api.get("queues", "/", "jobs")["arguments"]
    assert arguments == {"x-queue-type": "quorum", "x-max-length": 5, "x-delivery-limit": 3}


def test_messages_are_published_read_and_removed(tab, router):
    router.amqp.queue(name="jobs")
    tab.open("/queue", vhost="/", name="jobs")
    tab.submit("Publish", {"Payload": "\none\ntwo", "Headers": '{"try": 2}', "Content type": "text/plain"})
    tab.submit("Publish", {"Persistent": False})
    first, second = drain(router.channel(), "jobs")
    assert (first.body, first.headers, first.props.content_type) == (b"\none\ntwo", {"try": 2}, "text/plain")
    assert (second.body, first.props.delivery_mode, second.props.delivery_mode) == (first.body, 2, 1)

    tab.submit("Publish", {"Payload": "AP8QQQ==", "Written as": "base64"})
    tab.submit("Get messages", {"Afterwards": "Remove them for good"})
    tab.shows("00 ff 10 41", "try: 2", "content_type: text/plain", "now removed")
    eventually(lambda: router.depth("jobs") == 0, "the message to go")
    expect(tab.field("Get messages", "Afterwards")).to_have_value("ack_requeue_true")
    tab.submit("Get messages")
    tab.shows("No message is ready")


def test_purging_and_deleting_ask_first(tab, router):
    enqueue(router.channel(), router.amqp.queue(name="jobs"), b"1", b"2")
    tab.open("/queue", vhost="/", name="jobs")
    for action in ("Purge…", "Delete…"):
        tab.button(action).click()
        tab.button("Cancel").click()
    assert router.depth("jobs") == 2
    tab.confirm("Purge")
    assert router.depth("jobs") == 0
    tab.confirm("Delete")
    tab.shows("No queues yet")
    assert router.api.get("queues") == []


def test_an_exchange_is_declared_bound_and_deleted(tab, router):
    router.amqp.queue(name="jobs")
    tab.open("/exchanges")
    tab.submit("Declare exchange", {"Name": "orders", "Type": "direct"})
    tab.submit("Publish", {"Routing key": "new"})
    tab.shows("not routed")
    tab.submit("Bind", {"Destination": "absent", "Binding key": "new"})
    tab.is_refused("absent")
    tab.submit("Bind", {"Destination": "jobs"})
    tab.submit("Publish", {"Routing key": "new"})
    tab.shows("Published, and routed")
    assert router.depth("jobs") == 1
    tab.confirm("Unbind", tab.row("jobs"))
    tab.shows("Nothing is bound")
    tab.submit("Bind", {"To a": "Exchange", "Destination": "amq.fanout"})
    tab.follow("amq.fanout")
    tab.follow("orders")
    tab.confirm("Delete")
    assert router.api.request("GET", "exchanges", "/", "orders").status_code == 404


def test_a_queue_leads_to_its_session_or_route(tabs, routers):
    router = routers('[route.up]\nfrom = { topic = "plant/#" }\nto = { queue = "absent" }')
    router.subscriber("plant/#", client_id="panel", clean=False).disconnect()
    router.mqtt().publish("plant/press", b"waiting")
    tab = tabs(router)
    for queue, owner in (("mqtt-subscription-panelqos1", "panel"), ("amq.route.up.outbox", "up")):
        tab.open("/queues")
        tab.follow(queue)
        expect(tab.stat("Ready")).to_have_text("1")
        tab.follow(owner)
        tab.is_titled(owner)

"""What an operator does on the first day, by clicking alone."""

import json

from playwright.sync_api import expect


def test_an_operators_first_day(tabs, router):
    gateway = router.subscriber("backend/erp/#", client_id="gateway-7", clean=False, keepalive=0)
    tab = tabs(router, login=None)
    tab.open("/")
    tab.log_in("guest", "guest")
    tab.is_titled("Overview")

    tab.go("Connections")
    expect(tab.row("gateway-7")).to_contain_text("MQTT")
    tab.follow("gateway-7")
    tab.shows("backend/erp/#")
    tab.go("Queues")
    tab.follow("mqtt-subscription-gateway-7qos1")
    expect(tab.row("amq.topic")).to_contain_text("backend.erp.#")

    tab.go("Queues")
    tab.submit("Declare queue", {"Name": "telemetry-test"})
    tab.is_titled("telemetry-test")
    tab.submit("Bind", {"From exchange": "amq.topic", "Binding key": "enterprise.#"})
    expect(tab.row("enterprise.#")).to_contain_text("amq.topic")

    expect(tab.stat("Ready")).to_have_text("0")
    for count in (1, 2):
        gateway.publish("enterprise/hamburg/press", json.dumps({"motor": {"temperature": 90 + count}}))
        expect(tab.stat("Ready")).to_have_text(str(count))

    tab.submit("Get messages")
    tab.shows("enterprise.hamburg.press")
    assert tab.main.locator("pre").inner_text() == json.dumps({"motor": {"temperature": 91}}, indent=2)
    expect(tab.stat("Ready")).to_have_text("2")

    tab.go("Exchanges")
    tab.follow("amq.topic")
    tab.submit("Publish", {"Routing key": "backend.erp.orders", "Payload": '{"order": 17}'})
    tab.shows("Published, and routed")
    order = gateway.next()
    assert (order.topic, order.payload) == ("backend/erp/orders", b'{"order": 17}')

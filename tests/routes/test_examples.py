"""The files of examples/ that need no more than MQTT brokers, as they are but for their addresses."""

import json

from launcher import REPOSITORY
from rig.router import example
from support import to_json
from support.amqp import Consumer, get, publish
from support.management import EVERYTHING

PRESS = "hamburg/assembly/line-1/press-01"


def test_shop_floor_gateway(routers):
    office = routers()
    office.api.put("vhosts", "production")
    office.api.put("users", "gateway", password="test-only", tags="")
    office.api.permit("gateway", "production", EVERYTHING)
    login = {"user": "production:gateway", "password": "test-only"}
    office.subscriber("plants/#", client_id="backend", clean=False, **login).disconnect()
    office.stop()

    gateway = routers(
        example("shop-floor-gateway"),
        {"127.0.0.1:11883": office.address()},
        env={"RABBIT_PASSWORD": "test-only"},
    )
    machine = gateway.subscriber("enterprise/backend/#")
    machine.publish(f"enterprise/{PRESS}/telemetry", b"812.4")
    machine.publish(f"enterprise/{PRESS}/state", b"running")
    state = gateway.subscriber("panel/#").next()
    assert (state.topic, state.payload, state.retain) == ("panel/line-1/press-01", b"running", True)
    assert gateway.depth("amq.route.telemetry.outbox") == 1

    office.start()
    backend = office.mqtt("backend", clean=False, **login)
    reading = backend.next()
    assert (reading.topic, reading.payload) == (f"plants/{PRESS}", b"812.4")

    gateway.await_link("head-office", "up")
    gateway.await_route("orders", "running")
    backend.publish("backend/erp/orders", b"PO-20417")
    order = machine.next()
    assert (order.topic, order.payload) == ("enterprise/backend/erp/orders", b"PO-20417")


def test_condition_monitoring(routers):
    definitions = "condition-monitoring.json"
    files = {definitions: (REPOSITORY / "examples" / definitions).read_text()}
    router = routers(example("condition-monitoring"), files=files)
    channel, device = router.channel(), router.subscriber("measurements/spindle-2")

    device.publish("enterprise/hamburg/spindle-12", to_json({"motor": {"temperature": 91.5}}))
    alarm = get(channel, "q.cm.alarm")
    assert alarm.key == "hamburg.overheated"
    assert json.loads(alarm.body).keys() == {"motor.temperature", "site", "timestamp"}

    router.await_route("unbatch", "running")
    measurements = [{"deviceId": f"spindle-{n}", "vibration": n / 8} for n in range(3)]
    publish(channel, "x.connectivity.measurements", "received", b"garbage")
    publish(channel, "x.connectivity.measurements", "received", to_json(measurements))
    assert get(channel, "q.cm.unreadable").body == b"garbage"
    assert json.loads(device.next().payload) == measurements[2]
    store, stored = Consumer(channel, "q.cm.measurement"), []
    while len(stored) < len(measurements):
        stored += json.loads(store.next().body)
    assert stored == measurements


def test_edge_signals(routers, mosquittos):
    cloud = mosquittos()
    telemetry, motors = cloud.subscriber("/telemetry"), cloud.subscriber("edge/hamburg/motors")
    twin = cloud.subscriber("edge/hamburg/twin")
    edge = routers(example("edge-signals"), {"127.0.0.1:11883": f"127.0.0.1:{cloud.port()}"})
    plc = edge.mqtt()

    plc.publish("plc", to_json({"spindle": {"speed": 11980, "load": 0.61}, "door": {"closed": True}}))
    assert json.loads(telemetry.next().payload) == {"speed": 11980, "closed": True}

    plc.publish("press-1", to_json({"motor": {"current": 12.5}, "oil": {"level": 3}}))
    plc.publish("press-2", to_json({"motor": {"current": 11.0}}))
    while len(sample := json.loads(motors.next().payload)) < 2:
        pass
    assert sample == {"press-1.motor.current": 12.5, "press-2.motor.current": 11.0}

    assert json.loads(twin.next().payload)["DeviceTwinReported"]["route"].keys() == {
        "cloud-signals",
        "motors",
    }

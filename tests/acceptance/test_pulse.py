"""The one answer that an overview needs."""

import pytest

from support import eventually
from support.amqp import enqueue

pytestmark = pytest.mark.http


def pulse_when(api, condition, what, **options):
    def probe():
        pulse = api.get("corelane", "pulse", **options)
        return condition(pulse) and pulse

    return eventually(probe, what)


def test_the_pulse_has_a_history_and_the_load_of_each_shard(amqp, api, ch):
    queue, status = amqp.queue(), api.get("corelane", "status")
    began = api.get("corelane", "pulse")["at"]
    enqueue(ch, queue, *[b"1"] * 10)

    def has_seen_them(pulse):
        later = [point for point in pulse["history"] if point["at"] > began]
        return any(point["in"] > 0 for point in later) and later[-1]["backlog"] >= 10

    pulse = pulse_when(api, has_seen_them, "the messages to be in the history")
    assert len(pulse["shards"]) == status["shards"]
    assert all(0 <= shard["load"] <= 1 for shard in pulse["shards"])
    assert sum(shard["connections"] for shard in pulse["shards"]) == sum(pulse["connections"].values()) > 0
    assert pulse["memory"]["limit_bytes"] == status["memory"]["limit_bytes"]


def test_a_manager_gets_the_backlogs_and_drops_of_their_virtual_hosts_only(amqp, api):
    own, other = api.vhost(), api.vhost()
    manager, outsider = api.user(own, tags="management"), api.user(api.vhost(), tags="management")
    monitor = api.user(permissions=None, tags="monitoring")
    for vhost, name in ((other, "payroll"), (own, "telemetry")):
        channel = amqp.channel(vhost=vhost)
        channel.queue_declare(name, durable=True, arguments={"x-max-length": 2})
        enqueue(channel, name, b"1", b"22", b"333")

    def has_dropped(pulse):
        return pulse["troubles"] and pulse["history"] and pulse["history"][-1]["backlog"] == 2

    pulse = pulse_when(api, has_dropped, "the drop to be a trouble", auth=manager)
    backlog = {"kind": "queue", "vhost": own, "name": "telemetry", "messages": 2, "bytes": 5, "consumers": 0}
    assert (pulse["largest_backlogs"], pulse["queues"]) == ([backlog], 1)
    (trouble,) = pulse["troubles"]
    assert (trouble["kind"], trouble["subjects"][0]["name"]) == ("drops", "queue_full")
    assert "telemetry" in trouble["text"]
    assert (pulse["memory"], pulse["disk"], pulse["shards"]) == (None, None, [])
    assert pulse["connections"] == {"mqtt": 0, "amqp": 0}
    assert api.get("corelane", "pulse", auth=outsider)["troubles"] == []
    watched = api.get("corelane", "pulse", auth=monitor)
    assert (
        watched["backlog"]["messages"] >= 4
        and "payroll" not in str(watched)
        and "telemetry" not in str(watched)
    )

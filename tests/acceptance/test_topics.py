"""The topic tree."""

import pytest

from support import ADMIN_USER
from support.amqp import publish

pytestmark = pytest.mark.http


def level(api, vhost, **query):
    return api.get("corelane", "topics", vhost=vhost, **query)


def outline(answer):
    return [
        (item["name"], item["topics"], item["messages"], item["has_children"]) for item in answer["items"]
    ]


def test_retained_topics_show_at_once_and_live_ones_from_the_first_request(amqp, api, mqtt):
    vhost = api.vhost()
    device = mqtt(user=f"{vhost}:{ADMIN_USER}")
    device.publish("plant/press/mode", b"auto", retain=True)
    device.publish("unwatched", b"1")
    assert outline(level(api, vhost)) == [("plant", 1, 0, True)]

    for topic in ("plant", "plant-2/a", "plant/press/temp", "/rooted"):
        device.publish(topic, b"\xff")
    device.publish("plant/press/mode", b"manual", qos=2)
    publish(amqp.channel(vhost=vhost), "amq.topic", "plant.press.temp", b"21.5")
    mqtt().publish("plant/elsewhere")

    assert outline(level(api, vhost)) == [("", 1, 1, True), ("plant", 3, 4, True), ("plant-2", 1, 1, True)]
    assert [item["topic"] for item in level(api, vhost, under="")["items"]] == ["/rooted"]
    plant = level(api, vhost, under="plant")
    assert outline(plant) == [("press", 2, 3, True)]
    assert (plant["own"]["last"]["payload"], plant["own"]["last"]["payload_encoding"]) == ("/w==", "base64")
    mode, temp = level(api, vhost, under="plant/press")["items"]
    assert (mode["retained"]["payload"], mode["last"]["payload"], mode["last"]["qos"]) == (
        "auto",
        "manual",
        2,
    )
    assert (temp["retained"], temp["last"]["payload"], temp["messages"]) == (None, "21.5", 2)
    assert [item["topic"] for item in level(api, vhost, search="TEMP")["items"]] == ["plant/press/temp"]


def test_a_wide_level_is_paged_and_a_long_value_is_cut_between_characters(api, mqtt):
    vhost = api.vhost()
    device = mqtt(user=f"{vhost}:{ADMIN_USER}")
    for number in range(1200):
        device.paho.publish(f"cell/{number:04}", b"1", retain=True)
    device.publish("cell/long", "€" * 1000, retain=True)

    last = level(api, vhost, under="cell", page=13)
    assert (last["total_count"], last["retained_topics"], last["page_count"]) == (1201, 1201, 13)
    (item,) = last["items"]
    assert (item["retained"]["payload"], item["retained"]["bytes"]) == ("€" * 85, 3000)
    assert level(api, vhost, under="cell/long")["own"]["retained"]["payload"] == "€" * 1000


def test_topics_that_a_user_may_not_read_are_neither_shown_nor_counted(api, mqtt):
    vhost = api.vhost()
    limited, writer = api.user(vhost, tags="management"), api.user(vhost, ("", ".*", ""), "management")
    api.put("topic-permissions", vhost, limited.user, exchange="amq.topic", write="", read=r"^plant\.open")
    device = mqtt(user=f"{vhost}:{ADMIN_USER}")
    level(api, vhost)
    for topic in ("plant", "plant/open", "plant/secret", "payroll"):
        device.publish(topic, b"1", retain=True)

    top = level(api, vhost, auth=limited)
    assert (outline(top), top["topics"]) == ([("plant", 1, 1, True)], 1)
    assert (top["items"][0]["last"], top["items"][0]["retained"]) == (None, None)
    hidden = level(api, vhost, under="plant/secret", auth=limited)
    assert (hidden["own"], hidden["messages"]) == (None, 0)
    assert level(api, vhost, search="secret", auth=limited)["items"] == []
    for login, name in ((writer, vhost), (limited, "/")):
        assert api.request("GET", "corelane", "topics", params={"vhost": name}, auth=login).status_code == 401

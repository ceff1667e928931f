"""`corelane explain` shows what each route would do with a message, and changes nothing."""

import json

import pytest

from support import to_json

CONFIG = """
[route.hot]
from = { topic = "plant/+site" }
where = "payload.t > 80"
set = { site = "$site", token = "from-the-file" }
to = { topic = "alarms/$site" }
otherwise = { queue = "normal" }

[route.each]
from = { exchange = "amq.direct", binding_key = "list" }
split = true
to = { topic = "devices/${payload.id}" }

[route.urgent]
from = { topic = "job" }
where = "headers.Priority > 5"
batch = { max = 10, within = "200ms" }
to = { exchange = "amq.fanout", routing_key = "urgent" }

[route.latest]
from = { signals = ["plc.a", "plc.b"], every = "50ms" }
to = { topic = "latest" }
"""


@pytest.fixture
def router(routers):
    return routers(CONFIG)


def results(router, *arguments):
    (route,) = router.cli_json("explain", *arguments)["routes"]
    return route["results"]


def test_the_output_shown_is_the_one_that_a_publish_gives(router):
    listener = router.subscriber("alarms/#")
    explanation = router.cli_json("explain", "plant/hamburg", "--payload", '{"t": 90.50}')
    assert (router.route("hot")["received"], listener.drain()) == (0, [])
    assert explanation["stopped_by"] == []

    listener.publish("plant/hamburg", '{"t": 90.50}')
    real, output = listener.next(), explanation["routes"][0]["results"][0]["output"]
    assert (output["name"], output["payload"].encode()) == (real.topic, real.payload)
    text = router.cli("explain", "plant/hamburg", "--payload", '{"t": 90.50}').stdout
    assert 'route "hot"' in text and "alarms/hamburg" in text and output["payload"] in text


def test_a_filtered_message_is_followed_to_otherwise(router, tmp_path):
    (tmp_path / "payload").write_bytes(b"\xff")
    (result,) = results(router, "plant/hamburg", "--payload", f"@{tmp_path / 'payload'}")
    assert result["verdict"] == "filtered" and "queue" in result["destination"]
    assert result["output"] == {"name": "normal", "payload": "/w==", "payload_encoding": "base64", "bytes": 1}
    assert result["target"] == {"kind": "queue", "name": "normal", "vhost": "/", "link": None}
    assert "cannot read" in router.cli("explain", "a", "--payload", f"@{tmp_path}/none", check=False).stderr


def test_each_element_of_a_split_has_its_own_verdict(router):
    arguments = ["list", "--exchange", "amq.direct", "--payload"]
    good, bad = results(router, *arguments, '[{"id": "a"}, {"id": "b/c"}]')
    assert (good["verdict"], good["output"]["name"]) == ("sent", "devices/a")
    assert (bad["verdict"], bad["destination"]) == ("cannot_reshape", None) and bad["cause"]
    assert router.route("each")["last_error"] is None

    (route,) = router.cli_json("explain", *arguments, json.dumps([{"id": 1}] * 130))["routes"]
    assert (len(route["results"]), route["omitted"]) == (100, 30)


@pytest.mark.parametrize("protocol", [[], ["--exchange", "amq.topic"]], ids=["mqtt", "amqp"])
def test_headers_reach_the_condition(router, protocol):
    arguments = ["job", *protocol, "--payload", "{}", "--header"]
    assert results(router, *arguments, "Priority=7")[0]["verdict"] == "sent"
    assert results(router, *arguments, "Priority=3")[0]["verdict"] == "filtered"
    assert "up to 10, within 200ms" in router.cli("explain", *arguments, "Priority=7").stdout


def test_explaining_neither_stores_nor_shows_the_latest_signals(router):
    listener = router.subscriber("latest")
    listener.publish("plc", to_json({"a": 1}))
    (result,) = results(router, "plc", "--payload", '{"b": 2}')
    assert json.loads(result["output"]["payload"]) == {"b": 2}
    listener.publish("plc", to_json({"a": 3}))
    while (sample := json.loads(listener.next().payload))["a"] != 3:
        pass
    assert sample == {"a": 3}


def test_a_message_that_no_route_takes_is_unrouted(router):
    explanation = router.cli_json("explain", "elsewhere")
    assert (explanation["routes"], explanation["stopped_by"]) == ([], ["unrouted"])


def test_an_output_is_shown_only_to_a_user_who_may_read_it(router):
    login = router.api.user(tags="management")

    def explain():
        question = {"topic": "plant/hamburg", "payload": '{"t": 90}'}
        return router.api.request("GET", "corelane", "explain", params=question, auth=login)

    assert "from-the-file" in explain().text
    router.api.put("topic-permissions", "/", login.user, exchange="amq.topic", write=".*", read="^plant")
    (result,) = explain().json()["routes"][0]["results"]
    assert (result["verdict"], result["output"]) == ("sent", None)


def test_an_output_that_is_cut_within_a_character_is_still_text(router):
    (result,) = results(router, "job", "--header", "Priority=7", "--payload", '"' + "é" * 9000 + '"')
    assert result["output"]["payload_encoding"] == "string"
    assert result["output"]["payload"].endswith("é")

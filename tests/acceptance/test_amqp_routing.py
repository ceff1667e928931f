"""How AMQP exchanges route."""

import pytest

from support.amqp import (
    Consumer,
    bodies,
    channel_error,
    drain,
    enqueue,
    get,
    publish,
)


def test_topic_patterns_with_inner_hashes_and_empty_words(amqp, ch):
    keys = ["", "a", "a.z", "a.b.z", "a.b.c.z", "a..z", "a.z.", ".z", "a.b", "a*.z"]
    expected = {
        "#": keys,
        "": [""],
        "*": ["a"],
        "a.#": ["a", "a.z", "a.b.z", "a.b.c.z", "a..z", "a.z.", "a.b"],
        "a.#.z": ["a.z", "a.b.z", "a.b.c.z", "a..z"],
        "a.*.z": ["a.b.z", "a..z"],
        "a..z": ["a..z"],
        "*.z": ["a.z", ".z", "a*.z"],
        "#.b.#": ["a.b.z", "a.b.c.z", "a.b"],
        "#.#.*.z": ["a.z", "a.b.z", "a.b.c.z", "a..z", ".z", "a*.z"],
        "a*.z": ["a*.z"],
    }
    exchange = amqp.exchange("topic")
    queues = {pattern: amqp.queue(bind=(exchange, pattern)) for pattern in expected}
    for key in keys:
        publish(ch, exchange, key)
    assert {pattern: [d.key for d in drain(ch, queue)] for pattern, queue in queues.items()} == expected


def test_headers_exchange_match_modes(amqp, ch):
    exchange, wanted = amqp.exchange("headers"), {"site": "hh", "line": 1, "x-shift": "night"}
    messages = {
        b"everything": wanted,
        b"site and line": {"site": "hh", "line": 1, "extra": True},
        b"site": {"site": "hh", "line": "1"},
        b"shift": {"x-shift": "night"},
        b"no headers": None,
    }
    expected = {
        "all": [b"everything", b"site and line"],
        "any": [b"everything", b"site and line", b"site"],
        "all-with-x": [b"everything"],
        "any-with-x": [b"everything", b"site and line", b"site", b"shift"],
    }
    queues = {mode: amqp.queue(bind=(exchange, "", {"x-match": mode, **wanted})) for mode in expected}
    for body, headers in messages.items():
        publish(ch, exchange, "ignored", body, headers=headers)
    assert {mode: bodies(drain(ch, queue)) for mode, queue in queues.items()} == expected


def test_an_alternate_exchange_catches_only_the_unroutable_and_satisfies_mandatory(amqp, ch):
    alternate = amqp.exchange("fanout")
    exchange = amqp.exchange("direct", {"alternate-exchange": alternate})
    known, rest = amqp.queue(bind=(exchange, "known")), amqp.queue(bind=(alternate, ""))
    for key in ("known", "unknown"):
        publish(ch, exchange, key, mandatory=True)
    assert [d.key for d in drain(ch, known)] == ["known"]
    assert [(d.method.exchange, d.key) for d in drain(ch, rest)] == [(exchange, "unknown")]


def test_cc_and_bcc_add_routing_keys_and_bcc_is_hidden(amqp, ch):
    exchange = amqp.exchange("direct")
    queues = [amqp.queue(bind=(exchange, key)) for key in ("to", "copy", "blind")]
    publish(ch, exchange, "to", headers={"CC": ["copy", "to"], "BCC": ["blind"]})
    for queue in queues:
        assert [(d.key, d.headers) for d in drain(ch, queue)] == [("to", {"CC": ["copy", "to"]})]


def test_direct_reply_to(amqp, ch):
    requests, server = amqp.queue(), amqp.channel()
    replies = Consumer(ch, "amq.rabbitmq.reply-to", auto_ack=True)
    enqueue(ch, requests, b"ping", reply_to="amq.rabbitmq.reply-to", correlation_id="42")
    request = get(server, requests)
    assert request.props.reply_to.startswith("amq.rabbitmq.reply-to.")
    enqueue(server, request.props.reply_to, b"pong", correlation_id=request.props.correlation_id)
    reply = replies.next()
    assert (reply.body, reply.props.correlation_id) == (b"pong", "42")


def test_406_for_direct_reply_to_without_an_auto_ack_consumer(amqp):
    with channel_error(406):
        Consumer(amqp.channel(), "amq.rabbitmq.reply-to", auto_ack=False)
    with channel_error(406):
        enqueue(amqp.channel(), amqp.queue(), b"ping", reply_to="amq.rabbitmq.reply-to")


@pytest.mark.http
@pytest.mark.parametrize("detour", ["binding", "alternate", "dead letter"])
def test_topic_permissions_apply_only_at_the_exchange_that_is_published_to(amqp, api, ch, detour):
    guarded = amqp.exchange("topic")
    arrivals = amqp.queue(bind=(guarded, "#"))
    login = api.user()
    api.put("topic-permissions", "/", login.user, exchange=guarded, write="^mine", read=".*")
    user = amqp.channel(*login)
    with channel_error(403):
        publish(amqp.channel(*login), guarded, "theirs")

    entrance = amqp.exchange_name()
    user.exchange_declare(
        entrance, "fanout", arguments={"alternate-exchange": guarded} if detour == "alternate" else {}
    )
    if detour == "binding":
        user.exchange_bind(guarded, entrance)
    elif detour == "dead letter":
        doomed = amqp.queue_name()
        user.queue_declare(
            doomed, durable=True, arguments={"x-message-ttl": 0, "x-dead-letter-exchange": guarded}
        )
        user.queue_bind(doomed, entrance)
    publish(user, entrance, "theirs")
    assert get(ch, arrivals).key == "theirs"

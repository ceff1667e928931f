"""Kafka links through TLS and SASL."""

import contextlib
import json
import ssl

import pytest

from rig.kafka_gate import PASSWORD, USER, Gate
from rig.kafka_link import (
    INBOUND,
    OUTBOUND,
    config,
    consumer,
)


@pytest.fixture
def gated(kafka, routers, certificates):
    """Starts a router that reaches the broker only through TLS, SASL or both."""
    with contextlib.ExitStack() as stack:

        def start(tls=None, sasl=None, password=PASSWORD, asks_for_certificate=False, certificate="server"):
            context, settings = None, []
            if tls is not None:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(
                    certificates / f"{certificate}.pem", certificates / f"{certificate}.key"
                )
                context.load_verify_locations(certificates / "ca.pem")
                context.verify_mode = ssl.CERT_REQUIRED if asks_for_certificate else ssl.CERT_NONE
                settings.append(f"tls = {{ {tls.replace('DIR', str(certificates))} }}")
            if sasl:
                settings += [f'sasl = "{sasl}"', f'username = "{USER}"', f'password = "{password}"']
            gate = stack.enter_context(
                contextlib.closing(Gate(kafka.own_port, context, sasl and sasl.upper()))
            )
            kafka.create("events")
            kafka.advertise(gate.port)
            return routers(config(kafka, INBOUND + OUTBOUND, *settings))

        yield start


CA = 'ca = "DIR/ca.pem"'
ACCEPTED = {
    "tls": {"tls": CA},
    "mtls": {
        "tls": CA + ', cert = "DIR/client.pem", key = "DIR/client.key"',
        "asks_for_certificate": True,
    },
    "unverified": {"tls": "verify = false", "certificate": "client"},
    "plain": {"sasl": "plain"},
    "scram-sha-256": {"sasl": "scram-sha-256"},
    "scram-sha-512 over tls": {"sasl": "scram-sha-512", "tls": CA},
}
REFUSED = {
    "unknown issuer": ({"tls": ""}, "certificate verify failed"),
    "another host's certificate": ({"tls": CA, "certificate": "client"}, "certificate verify failed"),
    "no client certificate": ({"tls": CA, "asks_for_certificate": True}, "ssl://"),
    "wrong password": ({"sasl": "scram-sha-512", "password": "not-" + PASSWORD}, "wrong password"),
}


@pytest.mark.parametrize("mode", ACCEPTED)
def test_messages_pass(gated, mode):
    router = gated(**ACCEPTED[mode])
    router.await_link("k", "up")
    inbox = consumer(router)
    router.mqtt().publish("out/a", b"1")
    assert inbox.next().body == b"1"
    assert ("verify = false" in router.log()) == (mode == "unverified")


@pytest.mark.parametrize("mode", REFUSED)
def test_the_link_stays_down_and_says_why(gated, mode):
    options, cause = REFUSED[mode]
    router = gated(**options)
    router.await_link("k", "down")
    link = router.link("k")
    assert link["connects"] == 0
    assert cause in link["last_error"]["text"]
    assert PASSWORD not in router.log() + json.dumps(link)

"""`mosquitto_pub` talks to `mosquitto_sub` through the router."""

import os
import shutil
import subprocess
import uuid

import pytest

# Only a failing test waits this long.
PATIENCE_S = 60
VERSIONS = ["mqttv31", "mqttv311", "mqttv5"]
PAYLOADS = ["first", "second", "third"]

pytestmark = pytest.mark.skipif(
    not (shutil.which("mosquitto_pub") and shutil.which("mosquitto_sub")),
    reason="mosquitto_pub and mosquitto_sub are not on PATH (Debian's package is mosquitto-clients)",
)


def command(program: str, version: str, topic: str, qos: int, *more: str) -> list[str]:
    address = ["-h", os.environ["BROKER_HOST"], "-p", os.environ["MQTT_PORT"]]
    return [program, *address, "-V", version, "-t", topic, "-q", str(qos), *more]


@pytest.mark.parametrize("qos", [0, 1, 2])
@pytest.mark.parametrize("subscriber_version", VERSIONS)
@pytest.mark.parametrize("publisher_version", VERSIONS)
def test_messages_arrive_at_their_qos(publisher_version: str, subscriber_version: str, qos: int) -> None:
    topic = f"plant/{uuid.uuid4().hex}"

    def publish(qos: int, *more: str) -> None:
        subprocess.run(
            command("mosquitto_pub", publisher_version, topic, qos, *more), check=True, timeout=PATIENCE_S
        )

    # The subscriber prints this as soon as it has subscribed.
    publish(1, "--retain", "-m", "ready")
    limits = ["-C", str(1 + len(PAYLOADS)), "-W", str(PATIENCE_S)]
    subscribe = command("mosquitto_sub", subscriber_version, topic, 2, "-F", "%t %q %r %p", *limits)
    with subprocess.Popen(subscribe, stdout=subprocess.PIPE, text=True) as subscriber:
        assert subscriber.stdout is not None
        assert subscriber.stdout.readline() == f"{topic} 1 1 ready\n"
        for payload in PAYLOADS:
            publish(qos, "-m", payload)
            assert subscriber.stdout.readline() == f"{topic} {qos} 0 {payload}\n"
    assert subscriber.returncode == 0

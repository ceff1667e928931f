"""Links and routes in the configuration file: mistakes, the ways people write it, and reloads."""

import pytest

from support.mqtt import topics

ROUTE = '[route.a]\nfrom = { topic = "in" }\nto = { topic = "out" }\n'
LINK = '[link.far]\nurl = "mqtt://127.0.0.1:PORT"\n'


def complaint(router):
    result = router.cli("check", "--config", router.config_file, check=False)
    assert result.returncode == 1, result.stdout
    return result.stderr


@pytest.mark.parametrize(
    ("config", "line", "cure"),
    [
        (ROUTE + 'wher = "1 = 1"', 4, "did you mean `where`?"),
        (ROUTE + 'where = "payload.a >"', 4, "route.a.where"),
        (ROUTE.replace("route.", "routes."), 2, "did you mean `route`?"),
        (ROUTE.replace("route.a", "route"), 2, "write [route.NAME]"),
        (ROUTE.replace("[route.a]", "[[route]]"), 1, "write [route.NAME]"),
        (ROUTE + ROUTE, 4, "another name"),
        (LINK + ROUTE.replace('topic = "out"', 'link = "fra"'), 5, "did you mean `far`?"),
        (LINK + ROUTE.replace('topic = "out"', 'link = "far", queue = "q"'), 5, "only topics"),
        (
            LINK + 'username = "u"\npassword = { env = "CORELANE_TEST_UNSET" }',
            4,
            "CORELANE_TEST_UNSET is not set",
        ),
        (LINK + 'username = "u"\npassword = { file = "absent" }', 4, "cannot read"),
        (LINK.replace("mqtt:", "mqtts:") + 'tls = { ca = "absent.pem" }', 3, "absent.pem"),
        (LINK.replace("mqtt:", "mqtts:") + 'tls = { ca = "corelane.toml" }', 3, "no PEM certificate"),
        (LINK + '\n\nKeepAlive = "soon"', 5, "give a time"),
        (
            '[route.a.from]\nsignals = [\n "a.b",\n { regex = "(", topics = ["a"] },\n]',
            4,
            "not a regular expression",
        ),
        ('[route.a]\nfrom = { signals = [{ regex = "\\d" }] }', 2, "single quotes"),
    ],
)
def test_a_mistake_is_reported_with_its_line_and_cure(routers, config, line, cure):
    text = complaint(routers(config.replace("PORT", "1"), start=False))
    assert f"corelane.toml, line {line}: " in text
    assert cure in text


def test_each_broken_route_is_reported_before_anything_starts(routers):
    router = routers(ROUTE + "splt = true\n" + ROUTE.replace(".a", ".b") + "batch = 3", start=False)
    with pytest.raises(ChildProcessError, match=r"line 4: .*`split`.*line 8: "):
        router.start()
    assert not (router.directory / "data").exists()


@pytest.mark.parametrize(
    "lines",
    [
        'url = "mqtt://u:hunter2@host:port"',
        'url = "mqtt://u:hunter2"',
        'url = "amqp://u:hunter2/x@host"',
        'url = "u:hunter2@host"',
        'url = "mqtt://u:hunter2@host"\npassword = "hunter2!"',
        'url = "mqtt://host"\npasword = "hunter2"',
        'url = "mqtt://host"\nusername = "u"\npassword = ["hunter2"]',
        'url = "mqtt://host"\npassword = hunter2',
    ],
)
def test_a_complaint_quotes_no_password(routers, lines):
    assert "hunter2" not in complaint(routers(f"[link.far]\n{lines}", start=False))


def test_a_file_saved_on_windows_logs_in_with_a_password_file(routers):
    far = routers()
    login = far.api.user()
    config = f"""\ufeff[Link.Far]
URL = "MQTT://127.0.0.1:{far.port()}"
UserName = "{login.user}"
Password = {{ File = "password.txt" }}
MQTT-Version = 5
KeepAlive = "1 min"

[ROUTE.Up]
From = {{ Topic = "In" }}
To = {{ Link = "Far", Topic = "Out", QoS = "1" }}
""".replace("\n", "\r\n")
    near = routers(config, files={"password.txt": f"\ufeff{login.password}\r\n"})
    receiver = far.subscriber("Out")
    near.mqtt().publish("In", b"1")
    assert receiver.next().payload == b"1"
    assert near.cli_json("check", "--config", near.config_file)["routes"] == ["Up"]


def test_certificates_saved_on_windows_are_read(routers, certificates):
    files = {
        name: "\ufeff" + (certificates / name).read_text() for name in ("ca.pem", "client.pem", "client.key")
    }
    files = {name: text.replace("\n", "\r\n") for name, text in files.items()}
    tls = 'tls = { ca = "ca.pem", cert = "client.pem", key = "client.key" }'
    router = routers(f'[link.far]\nurl = "mqtts://127.0.0.1:1"\n{tls}', files=files, start=False)
    assert router.cli_json("check", "--config", router.config_file)["links"] == ["far"]


def test_a_topic_is_in_the_mqtt_vhost_by_default(routers):
    router = routers()
    vhost = router.api.vhost()
    router.configure(f'mqtt_vhost = "{vhost}"\n' + ROUTE)
    router.restart()
    client = router.subscriber("out")
    client.publish("in", b"1")
    assert client.next().payload == b"1"
    assert router.route("a")["vhost"] == vhost


def test_a_reload_applies_all_of_a_change_or_none(routers):
    router = routers(ROUTE)
    client = router.subscriber("out/#")
    changed = ROUTE.replace('"out"', '"out/new"')

    assert not router.reload(changed + '[route.b]\nfrom = { topic = "b" }\nto = { link = "absent" }')
    assert "line 6" in router.log()
    client.publish("in")
    assert topics(client.drain()) == ["out"]

    assert router.reload(changed)
    client.publish("in")
    assert topics(client.drain()) == ["out/new"]

    assert router.reload(changed + "enabled = false")
    client.publish("in")
    assert client.drain() == []


def test_a_reload_leaves_an_unchanged_link_connected(routers):
    far = routers()
    config = LINK.replace("PORT", str(far.port()))
    near = routers(config)
    near.await_link("far", "up")
    receiver = far.subscriber("out")
    assert near.reload(config + ROUTE.replace("to = {", 'to = { link = "far",'))
    near.mqtt().publish("in", b"1")
    assert receiver.next().payload == b"1"
    assert near.link("far")["connects"] == 1

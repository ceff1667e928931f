"""Users, permissions, virtual hosts, policies and definitions."""

import json

import pytest
from playwright.sync_api import expect

from support.mqtt import Refused


def test_a_user_from_adding_to_deleting(tab, router):
    tab.go("Admin")
    tab.submit("Add user", {"Name": "press", "Password": "first-secret", "Once more": "typo"})
    tab.is_refused("differ")
    assert "first-secret" not in tab.page.content()
    tab.submit("Add user", {"Password": "first-secret", "Once more": "first-secret", "monitoring": True})
    tab.is_titled("press")

    tab.submit("Set permissions", {"Write": "("})
    tab.is_refused("(")
    tab.submit("Set permissions", {"Write": "^amq|^mqtt"})
    tab.submit("Set topic permissions", {"Read": r"^plant\."})
    client = router.mqtt(version="5", user="press", password="first-secret")
    assert client.subscribe("plant/#") == 1
    assert router.api.get("topic-permissions", "/", "press")[0]["read"] == r"^plant\."
    tab.press(tab.row("^amq").get_by_role("link", name="Edit"))
    tab.submit("Set permissions", {"Configure": ""})
    granted = router.api.get("permissions", "/", "press")
    assert (granted["configure"], granted["write"]) == ("", "^amq|^mqtt")

    tab.submit("Change password", {"New password": "second", "Once more": "second"})
    tab.submit("Save tags", {"policymaker": True})
    assert router.api.get("users", "press")["tags"] == ["policymaker", "monitoring"]
    assert router.api.request("GET", "whoami", auth=("press", "second")).ok
    with pytest.raises(Refused):
        router.mqtt(user="press", password="first-secret")

    tab.confirm("Remove", tab.row("amq.topic"))
    assert router.api.get("users", "press", "topic-permissions") == []
    tab.confirm("Remove", tab.row("^amq"))
    assert router.api.get("users", "press", "permissions") == []
    tab.confirm("Delete")
    assert [user["name"] for user in router.api.get("users")] == ["guest"]


def test_an_administrator_does_not_lock_themselves_out_by_mistake(tab, router):
    before = router.api.get("users", "guest")
    tab.open("/admin/users")
    tab.submit("Add user", {"Name": "guest", "Password": "other", "Once more": "other"})
    tab.is_refused("exists already")
    tab.follow("guest")
    expect(tab.button("Delete…")).to_have_count(0)
    tab.submit("Save tags", {"administrator": False})
    tab.is_refused("lock yourself out")
    assert router.api.get("users", "guest") == before


def test_a_virtual_host_and_a_policy_in_it(tab, router):
    tab.go("Admin")
    tab.follow("Virtual hosts")
    tab.submit("Add virtual host", {"Name": "lab", "Description": "Trials"})
    tab.follow("lab")
    tab.submit("Save", {"Default queue type": "quorum"})
    vhost = router.api.get("vhosts", "lab")
    assert (vhost["description"], vhost["default_queue_type"]) == ("Trials", "quorum")

    router.api.put("queues", "lab", "jobs", durable=True)
    tab.follow("Policies")
    tab.submit("Add policy", {"Name": "cap", "Pattern": "^jo", "Other keys": '{"colour": 1}'})
    tab.is_refused("not a recognised policy setting")
    tab.submit("Add policy", {"Most messages": "9", "Other keys": '{"delivery-limit": 2}'})
    tab.follow("cap")
    tab.submit("Save", {"Message lifetime": "500"})
    effect = router.api.get("queues", "lab", "jobs")["effective_policy_definition"]
    assert effect == {"max-length": 9, "delivery-limit": 2, "message-ttl": 500}
    tab.follow("cap")
    tab.confirm("Delete")
    assert router.api.get("policies") == []

    tab.open("/admin/vhost", name="lab")
    tab.confirm("Delete")
    assert [vhost["name"] for vhost in router.api.get("vhosts")] == ["/"]


def check(tab, definitions):
    file = {"name": "old.json", "mimeType": "application/json", "buffer": json.dumps(definitions).encode()}
    tab.page.get_by_label("Definitions file").set_input_files(file)
    tab.submit("Check the file")


def test_definitions_are_checked_before_they_are_imported(tab, router):
    queue = {"vhost": "/", "name": "jobs", "durable": True}
    mirror = {"vhost": "/", "name": "ha", "pattern": ".*", "definition": {"ha-mode": "all"}}
    tab.open("/admin/definitions")
    check(tab, {"queues": [queue, queue | {"name": "lost", "vhost": "absent"}]})
    expect(tab.row("lost")).to_contain_text("refused")
    expect(tab.button("Import")).to_have_count(0)

    check(tab, {"queues": [queue], "policies": [mirror]})
    expect(tab.row("ha-mode")).to_contain_text("differs")
    assert router.api.get("queues") == []
    tab.submit("Import")
    assert [queue["name"] for queue in router.api.get("queues")] == ["jobs"]

    with tab.page.expect_download() as download:
        tab.button("Download").click()
    assert json.loads(download.value.path().read_text()) == router.api.get("definitions")

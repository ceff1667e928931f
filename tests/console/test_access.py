"""Logging in and out, what each user may see, and the guards against other sites."""

import pytest
import requests
from playwright.sync_api import expect

from support import eventually
from tab import LISTS


def fetch(tab, method, path, cookies=None, **options):
    """With the tab's cookies but outside the browser, which would log a refusal as an error."""
    with requests.Session() as session:
        session.trust_env = False
        jar = cookies or cookies_of(tab)
        return session.request(method, tab.origin + path, cookies=jar, allow_redirects=False, **options)


def cookies_of(tab):
    return {cookie["name"]: cookie["value"] for cookie in tab.page.context.cookies()}


def test_a_login_leads_to_the_page_that_was_wanted_and_a_logout_ends_it(tabs, router):
    tab = tabs(router, login=None)
    tab.open("/exchange", vhost="/", name="amq.topic")
    tab.log_in("guest", "wrong")
    tab.is_refused("wrong")
    tab.log_in(*router.api.user())
    tab.is_refused("may not use the console")
    tab.log_in("guest", "guest")
    tab.is_titled("amq.topic")
    (cookie,) = tab.page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Strict")

    before = cookies_of(tab)
    tab.press(tab.button("Log out"))
    expect(tab.button("Log in")).to_be_visible()
    for path in LISTS:
        assert fetch(tab, "GET", path, before).headers["location"].startswith("/login")


@pytest.mark.parametrize("change", ["password", "deletion"])
def test_an_open_page_says_that_its_session_has_ended(tabs, router, change):
    login = router.api.user(tags="management")
    tab = tabs(router, login)
    tab.go("Queues")
    if change == "password":
        router.api.put("users", login.user, password="another", tags="management")
    else:
        router.api.delete("users", login.user)
    tab.is_refused("session has ended")
    tab.follow("Log in again")
    expect(tab.button("Log in")).to_be_visible()


def test_a_management_user_sees_only_their_virtual_host_and_topics(tabs, router):
    vhost = router.api.vhost()
    login = router.api.user(vhost, permissions=("^own", "^own", ".*"), tags="management")
    router.api.put("topic-permissions", vhost, login.user, exchange="amq.topic", write="", read=r"^plant\.")
    router.api.put("queues", vhost, "visible")
    router.api.put("queues", "/", "secret-queue")
    router.subscriber("secret/#", client_id="secret-client").publish("plant/secret", b"1", retain=True)
    publisher = router.mqtt(user=f"{vhost}:guest")
    publisher.publish("plant/press", b"1", retain=True)
    publisher.publish("secret/wages", b"1", retain=True)

    tab = tabs(router, login)
    expect(tab.page.get_by_role("link", name="Admin")).to_have_count(0)
    for path in LISTS:
        if path.startswith("/admin") and path != "/admin/policies":
            assert "Not permitted" in fetch(tab, "GET", path).text
        else:
            tab.open(path)
            assert "secret" not in tab.page.content(), path
    assert "Not permitted" in fetch(tab, "GET", "/queue?vhost=%2F&name=secret-queue").text
    fetch(tab, "POST", "/queue/delete?vhost=%2F&name=secret-queue")
    fetch(tab, "POST", "/admin/user/delete?name=guest")
    assert router.depth("secret-queue") == 0

    tab.open("/topics", open="plant")
    tab.shows("press")
    assert "secret" not in tab.main.locator(".tree").inner_text()
    tab.go("Queues")
    tab.follow("visible")
    tab.confirm("Delete")
    tab.is_refused("refused")
    assert router.depth("visible", vhost) == 0


def test_a_policymaker_has_only_policies_under_admin(tabs, router):
    tab = tabs(router, router.api.user(tags="policymaker"))
    tab.go("Admin")
    expect(tab.link("Users")).to_have_count(0)
    tab.submit("Add policy", {"Name": "cap", "Pattern": ".*", "Most messages": "9"})
    assert router.api.get("policies", "/", "cap")["definition"] == {"max-length": 9}


def test_every_answer_has_a_strict_content_security_policy(tab):
    for path in (*LISTS, "/login", "/absent"):
        policy = fetch(tab, "GET", path).headers["content-security-policy"]
        sources = {name: allowed for name, *allowed in map(str.split, policy.split(";"))}
        assert sources["default-src"] == sources["frame-ancestors"] == sources["base-uri"] == ["'none'"]
        assert set().union(*sources.values()) == {"'none'", "'self'"}


def test_a_form_from_another_site_is_refused(tab, router):
    router.amqp.queue(name="jobs")
    delete = "/queue/delete?vhost=%2F&name=jobs"
    for headers in ({"Origin": "http://other.example"}, {"Origin": "null"}, {"Sec-Fetch-Site": "cross-site"}):
        assert fetch(tab, "POST", delete, headers=headers).status_code == 403
    fetch(tab, "GET", delete)
    assert fetch(tab, "GET", "/api/queues").status_code == 401
    assert router.depth("jobs") == 0
    fetch(tab, "POST", delete, headers={"Origin": tab.origin})
    eventually(lambda: router.api.get("queues") == [], "the console's own form to delete it")


def test_a_login_takes_no_large_body(tab):
    form = {"username": "a" * 66_000, "password": "wrong"}
    assert fetch(tab, "POST", "/login", data=form).status_code == 413


def test_requests_that_no_page_offers_are_refused(tab, router):
    assert fetch(tab, "POST", "/admin/user/delete?name=guest").status_code == 400
    assert router.api.get("users", "guest")["name"] == "guest"
    assert fetch(tab, "POST", "/queues", data={f"field{n}": "" for n in range(101)}).status_code == 400
    form = {
        "form": "declare",
        "vhost": "/",
        "name": "q",
        "arguments": '{"a": {"$serde_json::private::RawValue": "1"}}',
    }
    assert "is reserved" in fetch(tab, "POST", "/queues", data=form).text

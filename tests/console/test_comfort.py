"""The keyboard, the themes, and a browser without scripts."""

from playwright.sync_api import expect

from support.amqp import enqueue


def tab_to(tab, target):
    for _ in range(40):
        tab.page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return
    raise AssertionError(f"Tab does not reach {target}")


def test_a_queue_is_found_and_purged_with_the_keyboard_alone(tabs, router):
    enqueue(router.channel(), router.amqp.queue(name="jobs"), b"1")
    router.amqp.queue(name="other")
    tab = tabs(router, login=None)
    keys = tab.page.keyboard

    def leave_by(typed):
        with tab.page.expect_event("load"):
            keys.type(typed)

    tab.open("/")
    expect(tab.page.get_by_label("User name")).to_be_focused()
    keys.type("guest")
    keys.press("Tab")
    leave_by("guest\n")
    leave_by("gq")
    keys.type("/job")
    expect(tab.link("other")).to_have_count(0)
    tab_to(tab, tab.link("jobs"))
    leave_by("\n")
    tab_to(tab, tab.button("Purge…"))
    keys.press("Enter")
    expect(tab.button("Cancel")).to_be_focused()
    keys.press("Escape")
    expect(tab.button("Purge…")).to_be_focused()
    assert router.depth("jobs") == 1
    keys.press("Enter")
    tab_to(tab, tab.button("Purge"))
    leave_by("\n")
    assert router.depth("jobs") == 0


def test_the_theme_follows_the_system_until_one_is_chosen(tabs, router):
    tab = tabs(router, color_scheme="dark")
    body = tab.page.locator("body")
    dark = body.evaluate("body => getComputedStyle(body).backgroundColor")
    tab.page.emulate_media(color_scheme="light")
    expect(body).not_to_have_css("background-color", dark)
    tab.button("Theme").click()
    tab.go("Queues")
    expect(body).to_have_css("background-color", dark)


def test_forms_and_confirmations_need_no_script(tabs, router):
    tab = tabs(router, java_script_enabled=False)
    tab.go("Queues")
    tab.submit("Declare queue", {"Name": "jobs"})
    assert router.depth("jobs") == 0
    tab.confirm("Delete")
    assert router.api.get("queues") == []

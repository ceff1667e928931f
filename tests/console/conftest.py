"""One browser for the run. Each test has its own router, and fails if the browser logged an error."""

import contextlib
import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

pytest.register_assert_rewrite("support", "rig", "tab")
pytest_plugins = ["rig.fixtures"]

import rig  # noqa: E402, F401
from support import PATIENCE  # noqa: E402
from tab import Tab  # noqa: E402

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="session")
def browser():
    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert program, "these tests need Chromium: put `chromium` on PATH, or name it in CHROMIUM"
    with sync_playwright() as playwright:
        with contextlib.closing(playwright.chromium.launch(executable_path=program)) as browser:
            yield browser


@pytest.fixture
def router(routers):
    return routers()


@pytest.fixture
def tabs(browser, routers):
    """Opens tabs that share no cookies. It depends on `routers` so that they close before a router stops."""
    opened = []

    def open_tab(router, login=("guest", "guest"), **options):
        opened.append(tab := Tab(browser.new_context(**options), router))
        if login:
            tab.open("/login")
            tab.log_in(*login)
            expect(tab.button("Log out")).to_be_visible()
        return tab

    yield open_tab
    complaints = [complaint for tab in opened for complaint in tab.complaints]
    for tab in opened:
        tab.page.context.close()
    assert complaints == []


@pytest.fixture
def tab(tabs, router):
    """Logged in as an administrator."""
    return tabs(router)

"""A browser tab on one router's console, used as a person would: by the words on the page."""

from urllib.parse import urlencode

from playwright.sync_api import BrowserContext, ConsoleMessage, Dialog, Locator, Route, expect

from rig.router import Router
from support import PATIENCE

LISTS = (
    *("/", "/connections", "/sessions", "/closed", "/queues", "/exchanges", "/topics", "/tap", "/explain"),
    *("/routes", "/admin/users", "/admin/permissions", "/admin/vhosts", "/admin/policies"),
    "/admin/definitions",
)


class Tab:
    def __init__(self, context: BrowserContext, router: Router) -> None:
        context.set_default_timeout(PATIENCE * 1000)
        self.origin = f"http://{router.address('http')}"
        self.page = context.new_page()
        self.main = self.page.get_by_role("main")
        # Errors, script dialogs, and requests to anywhere else.
        self.complaints: list[str] = []
        self.page.on("console", self._on_console)
        self.page.on("pageerror", lambda error: self.complaints.append(f"uncaught: {error}"))
        self.page.on("dialog", self._on_dialog)
        context.route(lambda url: not url.startswith(f"{self.origin}/"), self._on_outside_request)

    def _on_console(self, message: ConsoleMessage) -> None:
        if message.type == "error":
            self.complaints.append(f"{message.text} ({message.location['url']})")

    def _on_dialog(self, dialog: Dialog) -> None:
        self.complaints.append(f"a script opened a dialog: {dialog.message}")
        dialog.dismiss()

    def _on_outside_request(self, route: Route) -> None:
        self.complaints.append(f"asked for {route.request.url}")
        route.abort()

    def open(self, path: str, **query: str) -> None:
        self.page.goto(self.origin + path + (f"?{urlencode(query)}" if query else ""))

    def log_in(self, user: str, password: str) -> None:
        self.page.get_by_label("User name").fill(user)
        self.page.get_by_label("Password").fill(password)
        self.press(self.button("Log in"))

    def button(self, name: str) -> Locator:
        return self.page.get_by_role("button", name=name, exact=True)

    def link(self, name: str) -> Locator:
        return self.main.get_by_role("link", name=name, exact=True)

    def row(self, text: str) -> Locator:
        return self.main.get_by_role("row").filter(has_text=text)

    def stat(self, label: str) -> Locator:
        return (
            self.main.locator(".stat").filter(has=self.page.get_by_text(label, exact=True)).locator("strong")
        )

    def press(self, target: Locator) -> None:
        """Click what leads to another page, and wait for that."""
        with self.page.expect_event("load"):
            target.click()

    def go(self, section: str) -> None:
        self.press(self.page.get_by_role("navigation", name="Sections").get_by_role("link", name=section))

    def follow(self, name: str) -> None:
        self.press(self.link(name).first)

    def field(self, form: str, label: str) -> Locator:
        """A form is named as its button is."""
        fields = self.page.locator(f'form[aria-label="{form}"] label')
        by_caption = fields.filter(has=self.page.get_by_text(label, exact=True))
        return by_caption.or_(fields.get_by_text(label, exact=True)).locator("input, select, textarea")

    def submit(self, form: str, values: dict[str, str | bool] | None = None) -> None:
        for label, value in (values or {}).items():
            field = self.field(form, label)
            for fold in field.locator("xpath=ancestor::details").all():
                if fold.get_attribute("open") is None:
                    fold.locator("> summary").click()
            if isinstance(value, bool):
                field.set_checked(value)
            elif field.evaluate("field => field.tagName") == "SELECT":
                field.select_option(value)
            else:
                field.fill(value)
        self.press(self.button(form))

    def confirm(self, action: str, within: Locator | None = None) -> None:
        (within or self.main).get_by_role("button", name=f"{action}…").click()
        self.press(self.page.get_by_role("alertdialog").get_by_role("button", name=action, exact=True))

    def shows(self, *texts: str) -> None:
        for text in texts:
            expect(self.main).to_contain_text(text, use_inner_text=True)

    def is_titled(self, title: str) -> None:
        expect(self.main.get_by_role("heading", level=1)).to_have_text(title)

    def is_refused(self, reason: str) -> None:
        expect(self.main.get_by_role("alert")).to_contain_text(reason)

    def overflow_px(self) -> int:
        return self.page.evaluate(
            "document.documentElement.scrollWidth - document.documentElement.clientWidth"
        )

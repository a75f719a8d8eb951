"""The web console as a test uses it."""

import re
from contextlib import contextmanager

from playwright.sync_api import expect

# Were it ever parsed, it would leave an image in the page, and break the content security policy.
MARKUP = "<img src=x onerror=alert(1)>\"'&amp;"
# Chromium logs each refusal and each lost connection. The page is meant to meet those, and to explain them.
API_FAILURE = re.compile(r"Failed to load resource: .* http://[^/]+/(api/v1/|admin/v[23]/)|.*ERR_CONNECTION_REFUSED")


class Console:
    def __init__(self, page):
        self.page, self.main, self.dialog = page, page.get_by_role("main"), page.locator("dialog").last

    def open(self, broker, path="/", token=None):
        self.page.goto(f"{broker.url}/#{path}")
        if token:
            self.sign_in(token)

    def sign_in(self, token):
        self.page.get_by_label("Token").fill(token)
        self.page.keyboard.press("Enter")

    def is_on(self, heading):
        expect(self.main.get_by_role("heading", level=1)).to_have_text(heading)

    def press(self, name):
        self.main.get_by_role("button", name=name, exact=True).click()

    def follow(self, name):
        self.main.get_by_role("link", name=name, exact=True).click()

    def choose(self, item, menu="More actions"):
        self.press(menu)
        self.page.get_by_role("menuitem", name=item).click()

    def fill(self, fields):
        """Of the dialog, by their labels."""
        for label, value in fields.items():
            field = self.dialog.get_by_label(label, exact=True)
            if isinstance(value, bool):
                field.set_checked(value)
            elif field.evaluate("field => field.tagName") == "SELECT":
                field.select_option(label=value)
            else:
                field.fill(str(value))

    def answer(self, verb, fields=None):
        self.fill(fields or {})
        self.dialog.get_by_role("button", name=verb, exact=True).click()

    def submit(self, verb, fields=None):
        """Answers the dialog, and waits until that has worked."""
        self.answer(verb, fields)
        expect(self.page.locator("dialog")).to_have_count(0)

    def card(self, title):
        return self.main.get_by_role("region", name=title, exact=True)

    def group(self, title):
        """A figure or a policy."""
        return self.main.get_by_role("group", name=title, exact=True)

    def figure(self, title):
        return self.group(title).locator(".tile-value")

    def column(self, title):
        return self.main.locator(f'td[data-title="{title}"]')

    def messages(self):
        return self.main.locator(".message-text")

    def fits_its_window(self):
        return self.page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@contextmanager
def watched(page):
    """Fails on any error in the browser's log, which is also where it reports what the policy has blocked."""
    errors = []
    page.on("console", lambda it: it.type == "error" and errors.append(f"{it.text} {it.location['url']}"))
    yield Console(page)
    assert [error for error in errors if not API_FAILURE.match(error)] == []
    assert page.locator("img:not([src='/console/logo.svg'])").count() == 0

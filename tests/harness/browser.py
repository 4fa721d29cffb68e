"""The console in headless Chromium. A test module gets the fixtures by naming this in `pytest_plugins`."""

import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from . import faults
from .session import signed_in
from .waiting import PATIENCE

PHONE = {"width": 375, "height": 667}
LISTS = ["", "/runs", "/overview", "/audit", "/members", "/policy"]

expect.set_options(timeout=PATIENCE * 1000)


class Tab:
    """One person's browser. It stays with one gateway, and collects in `faults` what no page may do."""

    def __init__(self, chromium, url, **options):
        self.url, self.faults, self._answers = url, [], []
        self.context = chromium.new_context(**{"base_url": url, "locale": "en-US"} | options)
        self.context.set_default_timeout(PATIENCE * 1000)
        self.page = self.context.new_page()
        self.page.on("console", self._on_message)
        self.page.on("pageerror", lambda error: self.faults.append(f"page error: {error}"))
        self.page.on("dialog", self._on_dialog)
        self.page.on("response", self._on_response)

    def _on_message(self, message):
        # Chromium reports a violation of the Content-Security-Policy here, and also any status from 400 on.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(f"console: {message.text}")

    def _on_response(self, response):
        # The status of a page is for the test to judge, but no page may lack a script, a style or an image.
        if response.status >= 400 and response.request.resource_type not in ("document", "fetch"):
            self.faults.append(f"status {response.status}: {response.url}")

    def _on_dialog(self, dialog):
        if dialog.type == "confirm" and self._answers:
            return dialog.accept() if self._answers.pop() else dialog.dismiss()
        self.faults.append(f"dialog: {dialog.message}")
        dialog.dismiss()

    def __call__(self, selector, **filters):
        return self.page.locator(selector, **filters)

    def visit(self, path="", status=200):
        assert self.page.goto(f"/console{path}").status == status
        return self

    def card(self, action):
        return self.visit(f"/actions/{action['id']}")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    @contextmanager
    def loading(self, status=200):
        """The block must lead to a new page."""
        with self.page.expect_navigation() as navigation:
            yield
        assert navigation.value.status == status

    def follow(self, target, status=200):
        """Clicks a selector or a locator, and waits for the page that it leads to."""
        with self.loading(status):
            (self(target) if isinstance(target, str) else target).click()

    @contextmanager
    def asked(self, agrees=True):
        """The block must ask for a confirmation."""
        self._answers.append(agrees)
        yield
        assert not self._answers, "no confirmation was asked for"

    def choose(self, name):
        """Presses a button of the member's menu."""
        self(".menu summary").click()
        self.follow(self.button(name))

    def reject(self, note="", status=200):
        self("#rejection summary").click()
        self("#note").fill(note)
        self.follow("#reject", status)

    def search(self, text):
        self("#search").fill(text)
        with self.loading():
            self("#search").press("Enter")
        return self.ids("a.row")

    def freeze(self):
        """Makes live updates fail, so that the page goes stale."""
        self.page.route(
            "**/console**",
            lambda route: route.abort() if route.request.resource_type == "fetch" else route.continue_(),
        )
        return self

    def ids(self, selector):
        return self(selector).evaluate_all("all => all.map(each => each.id)")

    def texts(self, selector):
        return [plain(text) for text in self(selector).all_inner_texts()]

    def text(self, selector="body"):
        return plain(self(selector).inner_text())

    def figures(self, section):
        """The figure of each of a section's bars, by its label."""
        labels = self.texts(f"{section} .meter > span:first-child")
        return dict(zip(labels, self.texts(f"{section} .meter > .figure"), strict=True))

    def pages(self):
        """Stops at this page of a list and at each that follows."""
        yield self
        while self("a[rel=next]").count():
            self.follow("a[rel=next]")
            yield self


def plain(text):
    return re.sub(r"[ \n\t\xa0]+", " ", text).strip()


def unknown_mail(tenant, shop, agent=None):
    """A mail that was sent and whose reply was lost. Only a person can settle it."""
    shop.inject("POST */mail", faults.drop_reply, times=1)
    action = (agent or tenant.run()).mail()
    tenant.approve(action)
    return tenant.needs_person(action)


def unresolved_usage(tenant, provider, agent):
    provider.next(cut="break")
    return tenant.record(agent.ask(), "unresolved")


@pytest.fixture(scope="module")
def chromium():
    """Not for the whole session: Playwright's event loop would keep other tests from running their own."""
    program = shutil.which("chromium")
    assert program, "Chromium is missing: run `scripts/install-package chromium`"
    loopback_only = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=loopback_only)


@pytest.fixture
def browse(chromium, gateway):
    """Opens a tab, in which the client `member` is signed in. The options are those of a browser context."""
    tabs = []

    def browse(member=None, **options):
        tabs.append(tab := Tab(chromium, gateway.url(), **options))
        if member:
            cookies = signed_in(gateway, member.credential).cookies
            tab.context.add_cookies(
                [{"name": name, "value": cookies[name], "url": tab.url} for name in cookies]
            )
        return tab

    yield browse
    for tab in tabs:
        tab.context.close()
    assert [fault for tab in tabs for fault in tab.faults] == []

"""Steps in the Explorer."""

import urllib.parse

from playwright.sync_api import expect

from testbed.browser import log_in, press
from testbed.waiting import eventually
from testbed.web import http_url


def fragment(collection, name=None, **query):
    return f"#/{collection}?{urllib.parse.urlencode(query | ({'name': name} if name else {}))}"


def start_at(page, router, collection, name=None, login=()):
    log_in(page, f"{http_url(router)}/{fragment(collection, name)}", *login)


def visit(page, collection, name=None, **query):
    page.evaluate("hash => location.hash = hash", fragment(collection, name, **query))


def go(page, *entries):
    """Choose a section of the menu, and then one of its tabs."""
    for where, name in zip(("Sections", "Pages"), entries, strict=False):
        page.get_by_role("navigation", name=where).get_by_role(
            "link", name=name, exact=True
        ).click()


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def tile(page, title):
    return page.locator(f".tile:has(span:text-is('{title}')) strong")


def buttons(page):
    return page.locator("main .heading").first.get_by_role("button")


def refreshed(page, locator, text):
    """Wait for a text, and spare the page's pauses between its refreshes."""

    def shows():
        page.evaluate("dispatchEvent(new Event('visibilitychange'))")
        page.wait_for_timeout(100)
        return any(text in each for each in locator.all_text_contents())

    eventually(shows)


def confirm(page, verb, outcome):
    """Confirm the open dialog, read its outcome and close it."""
    box = page.get_by_role("dialog")
    press(box, verb)
    expect(box).to_contain_text(outcome)
    press(box, "Close")
    expect(box).to_have_count(0)

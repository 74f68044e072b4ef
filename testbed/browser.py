"""These helpers drive the Explorer in headless Chromium."""

import contextlib

from playwright.sync_api import expect, sync_playwright

from testbed import programs

# No name resolves, so neither the page nor the browser can reach another host.
_LOOPBACK_ONLY = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]


@contextlib.contextmanager
def chromium():
    path = programs.require("chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_LOOPBACK_ONLY)


def log_in(page, url, user="guest", password="guest"):
    page.goto(url)
    page.get_by_label("User").fill(user)
    page.get_by_label("Password").fill(password)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Log out")).to_be_visible()


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def submit(page, verb, **fields):
    """Fill in the open dialog, and wait until it has closed."""
    box = page.get_by_role("dialog").last
    for name, value in fields.items():
        box.locator(f"[name={name}]").fill(value)
    element = box.element_handle()
    press(box, verb)
    element.wait_for_element_state("hidden")
